"""SigLIP's text tower, which puts class names where its image tower puts their images."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import normalize

from srcis.data.labels import spoken
from srcis.data.streams import batched
from srcis.models.graphs import Cached
from srcis.models.hub import in_folder, load_model, pretrained
from srcis.models.record import ModelRecord
from srcis.models.runtime import Runtime

_SCALE = 100  # Near the one that SigLIP has learned.
_AT_ONCE = 8
_ERRORS: dict[str, Any] = {"role": "reader of class names", "remedy": "The lesson is learned without it."}


class NameReader:
    def __init__(self, folder: Path, config: dict[str, Any], weights: ModelRecord, runtime: Runtime) -> None:
        self._folder, self._runtime = folder, runtime
        self._length = config.get("text_config", {}).get("max_position_embeddings", 64)
        self._cached = Cached(runtime, "names", weights.revision, weights.digest, config)

    def __call__(self, labels: Sequence[str], *, compiling: bool) -> Tensor:
        """(N, width), whose products with a unit summary are logits."""
        prompts = [f"a photo of {spoken(label).lower()}." for label in labels]
        ids = torch.tensor([encoding.ids for encoding in self._tokenizer.encode_batch(prompts)])
        if compiling and self._cached.lacking:
            self._cached.make("the reader of class names", self._tower(torch.float32), ids[:1], None)
        if network := self._cached.network:
            rows = list(self._runtime.overlapped(network, ids[:, None]))
        else:
            rows = [self._in_torch(torch.stack(some).to(self._runtime.device)) for some in batched(ids, _AT_ONCE)]
        return _SCALE * normalize(torch.cat(rows).float().cpu())

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        def read(folder: Path) -> Tokenizer:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            pad = json.loads((folder / "tokenizer_config.json").read_bytes())["pad_token"]
            pad = pad["content"] if isinstance(pad, dict) else pad
            # SigLIP was trained on texts padded to their full length, and pools the last place.
            tokenizer.enable_truncation(self._length)
            tokenizer.enable_padding(length=self._length, pad_id=tokenizer.token_to_id(pad))
            return tokenizer

        return in_folder(str(self._folder), read, **_ERRORS)

    @cached_property
    def _in_torch(self) -> nn.Module:
        return self._tower(self._runtime.dtype).to(self._runtime.device)

    def _tower(self, dtype: torch.dtype) -> nn.Module:
        from transformers import SiglipTextModel

        return load_model(
            str(self._folder), lambda folder: _Pooled(pretrained(SiglipTextModel, folder, dtype=dtype)), **_ERRORS
        )


class _Pooled(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        pooled: Tensor = self.model(ids).pooler_output
        return pooled
