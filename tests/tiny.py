"""Tiny, randomly initialised models of the real classes, and images that they can tell apart."""

import string

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 40),
    "blue": (30, 40, 220),
    "yellow": (230, 220, 30),
    "black": (15, 15, 15),
    "white": (240, 240, 240),
}
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def swatch(colour, seed=0, spread=25, size=(40, 32)):
    random = np.random.default_rng(seed)
    base = np.add(COLOURS.get(colour, colour), random.normal(0, spread, 3))
    return Image.fromarray((base + random.normal(0, 10, (size[1], size[0], 3))).clip(0, 255).astype(np.uint8))


def swatches(colours, each=8, seed=0, spread=25):
    """Images and labels."""
    labels = [colour for colour in colours for _ in range(each)]
    return [swatch(label, (seed, index % each, *COLOURS[label]), spread) for index, label in enumerate(labels)], labels


def class_folders(root, colours, each=8, seed=0, spread=25):
    for index, (image, label) in enumerate(zip(*swatches(colours, each, seed, spread), strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        image.save(root / label / f"{index % each}.png")
    return root


def save_vit(folder, seed=0, blind_to=()):
    """`blind_to` lists colour channels."""
    torch.manual_seed(seed)
    config = transformers.ViTConfig(image_size=32, patch_size=16, initializer_range=0.1, **SMALL)
    model = transformers.ViTForImageClassification(config)
    model.vit.embeddings.patch_embeddings.projection.weight.data[:, list(blind_to)] = 0
    model.save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


TOPICS = {
    "fruit": ["apple", "pear", "plum", "fig"],
    "tools": ["saw", "drill", "file", "axe"],
    "birds": ["wren", "owl", "crow", "tern"],
    "metals": ["iron", "tin", "zinc", "lead"],
}
FILLERS = ["the", "a", "my", "some", "one", "that"]


def remarks(topics, each=12, seed=0, stray=0.0):
    """Texts and labels. A `stray` share of the words is from any topic."""
    random, everything = np.random.default_rng(seed), [word for words in TOPICS.values() for word in words]
    labels = [topic for topic in topics for _ in range(each)]
    texts = [
        " ".join(
            f"{random.choice(FILLERS)} {random.choice(everything if random.random() < stray else TOPICS[label])}"
            for _ in range(random.integers(3, 6))
        )
        for label in labels
    ]
    return texts, labels


def save_bert(folder, seed=0, deaf=False, kind="bert", **more):
    """A sentence encoder that reads 16 tokens. A `deaf` one can't tell the topics' words apart."""
    torch.manual_seed(seed)
    known = [*FILLERS, *(word for words in TOPICS.values() for word in words if not deaf)]
    words = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *known])}
    core = Tokenizer(models.WordLevel(words, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]").save_pretrained(folder)
    sizes = {"vocab_size": len(words), "max_position_embeddings": 16, "pad_token_id": 0, **SMALL}
    config = transformers.AutoConfig.for_model(kind, **sizes | more)
    transformers.AutoModel.from_config(config, add_pooling_layer=False).save_pretrained(folder)
    return folder


def save_causal(folder, kind="Llama", seed=0):
    """A language model that reads one byte at a time."""
    torch.manual_seed(seed)
    vocabulary = {piece: index for index, piece in enumerate(["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = "{% for turn in messages %}<{{ turn.content }}>{% endfor %}\n="
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=template)
    tokenizer.save_pretrained(folder)
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(vocabulary),
        bos_token_id=0,
        eos_token_id=0,
        max_position_embeddings=300,
        initializer_range=0.3,
        num_key_value_heads=2,
        **SMALL,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def save_llava(folder):
    torch.manual_seed(0)
    words = ["<unk>", "<pad>", "</s>", "<image>", *string.ascii_uppercase, *COLOURS, "Answer", ":", "."]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        unk_token="<unk>",
        pad_token="<pad>",
        eos_token="</s>",
        extra_special_tokens={"image_token": "<image>"},
    )
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=32, patch_size=16, **SMALL),
        text_config=transformers.LlamaConfig(vocab_size=len(words), pad_token_id=1, initializer_range=0.5, **SMALL),
        image_token_index=3,
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    template = (
        "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
        "{{ '<image> ' if part.type == 'image' else part.text }}{% endfor %} {% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    ).save_pretrained(folder)
    return folder


def save_sdxl(folder, variant=None):
    import diffusers

    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {word: index for index, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    text = transformers.CLIPTextConfig(
        vocab_size=len(vocabulary), projection_dim=32, bos_token_id=0, eos_token_id=1, pad_token_id=1, **SMALL
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        cross_attention_dim=2 * 32,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=32 + 6 * 4,
    )
    diffusers.StableDiffusionXLPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(text),
        text_encoder_2=transformers.CLIPTextModelWithProjection(text),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
        unet=unet,
        scheduler=diffusers.EulerDiscreteScheduler(),
    ).save_pretrained(folder, variant=variant)
    return folder
