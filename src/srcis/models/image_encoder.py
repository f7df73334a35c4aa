"""An image encoder."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from srcis.data.images import Picture
from srcis.data.labels import spoken
from srcis.data.streams import batched
from srcis.models.encoder import Encoder
from srcis.models.hub import identified, load_model, pretrained
from srcis.models.record import ImageRecord, Preprocessing
from srcis.models.vision import Vision

_CLASSES = {
    "vit": "ViTModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}
_NAME_SCALE = 100  # Near the one that SigLIP has learned.
_NAMES_AT_ONCE = 8


class ImageEncoder(Encoder):
    """The rows of its features are the class token (or SigLIP's pooled one), and the mean patch token."""

    record: ImageRecord
    delicate = ".0.mlp."  # The first MLP tells flat patches apart by differences that 8 bits lose.
    remedy = "Check the name and the connection, or give --backbone the folder of a ViT, DINOv2 or SigLIP."

    def _read(self, folder: Path, framing: str, recorded: ImageRecord | None) -> Vision:
        import transformers

        kind = json.loads((folder / "config.json").read_text(encoding="utf-8")).get("model_type")
        if kind not in _CLASSES:
            raise ValueError(f"it is a model of type '{kind}'")
        weights = identified(self.name, folder, recorded, "--backbone")
        model = pretrained(
            getattr(transformers, _CLASSES[kind]),
            folder,
            dtype=self.runtime.encoder_dtype,
            attn_implementation=self.runtime.encoder_attention,
            **({"add_pooling_layer": False} if kind == "vit" else {}),
        )
        steps, depth = _preprocessing(folder, model.config, framing), model.config.num_hidden_layers
        self.record = recorded or ImageRecord(
            revision=weights.revision, digest=weights.digest, preprocessing=steps, patch_layer=max(1, depth * 3 // 4)
        )
        if self.record.preprocessing.size != steps.size or self.record.patch_layer > depth:
            raise ValueError("the memory records another image size or depth than it has")
        self.width, self._folder = model.config.hidden_size, folder
        self.together = max(8 * self.runtime.threads, self.runtime.batch)
        self.reads_names = kind == "siglip" and (folder / "tokenizer.json").exists()
        return Vision(model, self.record)

    def prepared(self, item: Picture) -> Tensor:
        """(size, size, 3), uint8."""
        steps = self.record.preprocessing
        image = item.open(at_least=steps.resize).resize((steps.resize, steps.resize), steps.resample)
        margin = (steps.resize - steps.size) // 2
        return torch.from_numpy(np.array(image.crop((margin, margin, margin + steps.size, margin + steps.size))))

    def shared(self, item: Picture) -> Picture:
        return Picture(cache(partial(item.open, self.record.preprocessing.resize)), item.name, item.faults)

    def names(self, labels: Sequence[str]) -> Tensor:
        tokenizer, model = self._text_tower
        # SigLIP was trained on texts padded to their full length, and pools the last place.
        length = model.config.max_position_embeddings
        prompts = [f"a photo of {spoken(label).lower()}." for label in labels]
        ids = tokenizer(prompts, padding="max_length", truncation=True, max_length=length)["input_ids"]
        with torch.no_grad():
            rows = [
                model(torch.tensor(some, device=self.runtime.device)).pooler_output
                for some in batched(ids, _NAMES_AT_ONCE)
            ]
        return _NAME_SCALE * normalize(torch.cat(rows).float().cpu())

    @cached_property
    def _text_tower(self) -> tuple[Any, Any]:
        from transformers import PreTrainedTokenizerFast, SiglipTextModel

        def read(folder: Path) -> tuple[Any, Any]:
            # The class that the checkpoint names needs SentencePiece, for the same tokens.
            model = pretrained(SiglipTextModel, folder, dtype=self.runtime.dtype)
            return PreTrainedTokenizerFast.from_pretrained(folder), model.to(self.runtime.device)

        return load_model(
            str(self._folder), read, role="reader of class names", remedy="The lesson is learned without it."
        )

    def collated(self, prepared: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(prepared))

    def signature(self) -> tuple[dict[str, tuple[Tensor, tuple[int, ...]]], dict[str, Any]]:
        steps = self.record.preprocessing
        pixels = torch.zeros(2, steps.size, steps.size, 3, dtype=torch.uint8)
        return {"pixels": (pixels, (0,))}, steps.model_dump(include={"resize", "resample", "size"})

    def of_tensors(self, *tensors: Tensor) -> Tensor:
        return tensors[0]

    def _features(self, items: Iterable[Picture], network: nn.Module, apart: bool) -> Iterator[Tensor]:
        return self.runtime.rows(items, self.prepared, network)


def _preprocessing(folder: Path, config: Any, framing: str) -> Preprocessing:
    """The checkpoint's own size, filter and statistics, with our framing."""
    from transformers import ImageProcessingMixin

    own, _ = ImageProcessingMixin.get_image_processor_dict(folder)
    size = config.image_size
    if config.model_type.startswith("dinov2"):  # Takes any size; its config gives that of the position table.
        crop = own.get("crop_size") or 224
        size = crop["height"] if isinstance(crop, dict) else crop
    standardise = own.get("do_normalize", True)
    return Preprocessing(
        resize=size if framing == "whole" else round(size * 256 / 224),
        size=size,
        resample=own.get("resample", 2),
        mean=own.get("image_mean", (0.5, 0.5, 0.5)) if standardise else (0, 0, 0),
        std=own.get("image_std", (0.5, 0.5, 0.5)) if standardise else (1, 1, 1),
    )
