"""An image encoder."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srcis.data.images import Picture, SharedPicture
from srcis.models.compiler import Compiled
from srcis.models.encoder import Encoder
from srcis.models.graphs import LEAST_WEIGHTS, Cached
from srcis.models.hub import identified, in_folder, pretrained
from srcis.models.lora import Adapter
from srcis.models.name_reader import NameReader
from srcis.models.record import ImageRecord, Preprocessing
from srcis.models.vision import Vision
from srcis.settings.classifier import LARGEST_SIZE, Settings

_CLASSES = {
    "vit": "ViTModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
}
_LEAST_DECODED = 224  # So that the usual encoders can share one decoding.


class ImageEncoder(Encoder):
    """The rows of its features are the class token (or SigLIP's pooled one), and the mean patch token."""

    record: ImageRecord
    remedy = "Check the name and the connection, or give --backbone the folder of a ViT, DINOv2 or SigLIP."

    def _open(self) -> None:
        """Where the compiled network is in the cache, transformers is not even imported."""
        self.together = max(8 * self.runtime.threads, self.runtime.batch)
        in_folder(self.name, self._find, role="encoder", remedy=self.remedy, recorded=self._recorded)
        if isinstance(self._recorded, ImageRecord):
            self.record = self._recorded
        else:
            super()._open()
        self._cached = Cached(self.runtime, self.record, self._config)
        if self._cached.network:
            self.width = self._cached.network.width
        else:
            super()._open()

    def _find(self, folder: Path) -> None:
        self._config = json.loads((folder / "config.json").read_bytes())
        if (kind := self._config.get("model_type")) not in _CLASSES:
            raise ValueError(f"it is a model of type '{kind}'")
        # The first MLP tells flat patches apart by differences that 8 bits lose. In DINOv2, the first attention too.
        self.delicate = ".0." if kind.startswith("dinov2") else ".0.mlp."
        self._weights = identified(self.name, folder, self._recorded, "--backbone")
        self.reads_names = kind == "siglip" and (folder / "tokenizer.json").exists()
        self._name_reader = NameReader(folder, self._config, self._weights, self.runtime)

    def _read(self, folder: Path, recorded: ImageRecord | None) -> Vision:
        import transformers

        kind, weights = self._config["model_type"], self._weights
        model = pretrained(
            getattr(transformers, _CLASSES[kind]),
            folder,
            dtype=self.runtime.encoder_dtype,
            attn_implementation=self.runtime.encoder_attention,
            **({"add_pooling_layer": False} if kind == "vit" else {}),
        )
        steps, depth = _preprocessing(folder, model.config, self._settings), model.config.num_hidden_layers
        self.record = recorded or ImageRecord(
            revision=weights.revision, digest=weights.digest, preprocessing=steps, patch_layer=max(1, depth * 3 // 4)
        )
        sizes = range(model.config.patch_size, LARGEST_SIZE + 1) if kind.startswith("dinov2") else [steps.size]
        if self.record.preprocessing.size not in sizes or self.record.patch_layer > depth:
            raise ValueError("the memory records another image size or depth than it has")
        self.width = model.config.hidden_size
        return Vision(model, self.record)

    def _compiled(self) -> Compiled | None:
        with self._making:
            if self.busy and self._cached.lacking and self.size >= LEAST_WEIGHTS:
                network, (pixels, _) = self._copy(), self.signature()[0]["pixels"]
                network.model.config._attn_implementation = "sdpa"  # type: ignore[union-attr]
                self._cached.make(self.name, network, pixels[:1], self.delicate)
                self._release()
            return self._cached.network

    def prepared(self, item: Picture) -> Tensor:
        """(size, size, 3), uint8."""
        steps = self.record.preprocessing
        image = item.open(max(steps.resize, _LEAST_DECODED)).resize((steps.resize, steps.resize), steps.resample)
        margin = (steps.resize - steps.size) // 2
        return torch.from_numpy(np.array(image.crop((margin, margin, margin + steps.size, margin + steps.size))))

    def shared(self, item: Picture) -> Picture:
        return SharedPicture(item.source, item.name, item.faults)

    def names(self, labels: Sequence[str]) -> Tensor:
        return self._name_reader(labels, compiling=self.busy and self._compiled() is not None)

    def collated(self, prepared: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(prepared))

    def signature(self) -> tuple[dict[str, tuple[Tensor, tuple[int, ...]]], dict[str, Any]]:
        steps = self.record.preprocessing
        pixels = torch.zeros(2, steps.size, steps.size, 3, dtype=torch.uint8)
        return {"pixels": (pixels, (0,))}, steps.model_dump(include={"resize", "resample", "size"})

    def of_tensors(self, *tensors: Tensor) -> Tensor:
        return tensors[0]

    def embed(
        self, items: Iterable[Picture], adapter: Adapter | None = None, *, apart: bool = True
    ) -> Iterator[Tensor]:
        network = (self._compiled() if adapter is None else None) or self.network(adapter)
        return self.runtime.rows(items, self.prepared, network)


def _preprocessing(folder: Path, config: Any, settings: Settings) -> Preprocessing:
    """The checkpoint's own size, filter and statistics, with our framing. DINOv2 takes any size."""
    from transformers import ImageProcessingMixin

    own, _ = ImageProcessingMixin.get_image_processor_dict(folder)
    size = settings.dinov2_size if config.model_type.startswith("dinov2") else config.image_size
    standardise = own.get("do_normalize", True)
    return Preprocessing(
        resize=size if settings.framing == "whole" else round(size * 256 / 224),
        size=size,
        resample=own.get("resample", 2),
        mean=own.get("image_mean", (0.5, 0.5, 0.5)) if standardise else (0, 0, 0),
        std=own.get("image_std", (0.5, 0.5, 0.5)) if standardise else (1, 1, 1),
    )
