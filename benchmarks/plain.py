"""What the libraries' own documentation has a user write. These are the baselines of speed.py.

python benchmarks/plain.py DEVICE BACKBONE FILE...   classifies images in fp32, as a script of its own
"""

import sys

import torch
import transformers
from PIL import Image

BATCH = {"cpu": 8, "cuda": 64}


def classifier(device, backbone, dtype=torch.float32):
    processor = transformers.AutoImageProcessor.from_pretrained(backbone)
    model = transformers.AutoModel.from_pretrained(backbone, dtype=dtype).to(device).eval()
    head = torch.nn.Linear(model.config.hidden_size, 100, device=device, dtype=dtype)

    @torch.inference_mode()
    def predict(files):
        answers = []
        for start in range(0, len(files), BATCH[device]):
            images = [Image.open(file).convert("RGB") for file in files[start : start + BATCH[device]]]
            tokens = model(**processor(images, return_tensors="pt").to(device, dtype)).last_hidden_state
            answers += head(tokens[:, 0]).argmax(1).tolist()
        return answers

    return predict


def lora_step(device, backbone, rank, targets):
    import peft

    processor = transformers.AutoImageProcessor.from_pretrained(backbone)
    model = transformers.AutoModel.from_pretrained(backbone, dtype=torch.float32).to(device)
    model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(targets)))
    head = torch.nn.Linear(model.config.hidden_size, 10, device=device)
    optimiser = torch.optim.Adam([p for p in (*model.parameters(), *head.parameters()) if p.requires_grad])

    def step(files):
        inputs = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
        logits = head(model(**inputs.to(device)).last_hidden_state[:, 0])
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(files), device=device) % 10)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def judge(device, name):
    """In the checkpoint's own precision, with the processor's defaults."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name).to(device)

    def answer(file, question):
        content = [{"type": "image", "image": Image.open(file).convert("RGB")}, {"type": "text", "text": question}]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        return model.generate(**inputs.to(device, model.dtype), max_new_tokens=4, do_sample=False).tolist()

    return answer


def sorter(device, name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device=device)
    head = torch.nn.Linear(model.encode(["width"]).shape[1], 100, device=device).requires_grad_(False)
    return lambda texts: head(model.encode(texts, convert_to_tensor=True, show_progress_bar=False)).argmax(1).tolist()


if __name__ == "__main__":
    classifier(*sys.argv[1:3])(sys.argv[3:])
