"""What the libraries' own documentation has a user write. These are the baselines of speed.py.

python benchmarks/plain.py BACKBONE FILE...   classifies images in fp32, as a script of its own
"""

import sys

import torch
import transformers
from PIL import Image

BATCH = 8


def classifier(backbone, dtype=torch.float32):
    processor = transformers.AutoImageProcessor.from_pretrained(backbone)
    model = transformers.AutoModel.from_pretrained(backbone, dtype=dtype).eval()
    head = torch.nn.Linear(model.config.hidden_size, 100, dtype=dtype)

    @torch.inference_mode()
    def predict(files):
        answers = []
        for start in range(0, len(files), BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start : start + BATCH]]
            tokens = model(**processor(images, return_tensors="pt").to(dtype)).last_hidden_state
            answers += head(tokens[:, 0]).argmax(1).tolist()
        return answers

    return predict


def lora_step(backbone, rank, targets):
    import peft

    processor = transformers.AutoImageProcessor.from_pretrained(backbone)
    model = transformers.AutoModel.from_pretrained(backbone, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(targets)))
    head = torch.nn.Linear(model.config.hidden_size, 10)
    optimiser = torch.optim.Adam([p for p in (*model.parameters(), *head.parameters()) if p.requires_grad])

    def step(files):
        inputs = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
        logits = head(model(**inputs).last_hidden_state[:, 0])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.arange(len(files)) % 10).backward()
        optimiser.step()

    return step


def judge(name):
    """In the checkpoint's own precision, with the processor's defaults."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name)

    def answer(file, question):
        content = [{"type": "image", "image": Image.open(file).convert("RGB")}, {"type": "text", "text": question}]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        return model.generate(**inputs.to(model.dtype), max_new_tokens=4, do_sample=False)

    return answer


def sorter(name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    head = torch.nn.Linear(model.encode(["width"]).shape[1], 100).requires_grad_(False)
    return lambda texts: head(model.encode(texts, convert_to_tensor=True, show_progress_bar=False)).argmax(1).tolist()


if __name__ == "__main__":
    classifier(sys.argv[1])(sys.argv[2:])
