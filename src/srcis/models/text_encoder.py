"""A sentence encoder. A text longer than it reads is cut into windows, and all of them count."""

import copy
import json
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from srcis.data.labels import spoken
from srcis.data.streams import batched
from srcis.data.texts import Text
from srcis.models import unpadded
from srcis.models.encoder import Encoder
from srcis.models.hub import identified, positions_of, pretrained, tokenizer_of
from srcis.models.lora import Adapter
from srcis.models.record import TextRecord
from srcis.models.text_calls import Calls, Windows

_LONGEST_WINDOW = 512
_NAME_SCALE = 20  # The one that sentence-transformers trains with.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1),
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -math.inf).amax(1),
    "lasttoken": lambda tokens, mask: tokens[torch.arange(len(tokens)), mask.sum((1, 2)).long() - 1],
}


class _Batch(NamedTuple):
    ids: Tensor
    """(windows, T)"""
    mask: Tensor | None = None
    """None where no window is padded."""
    owners: Tensor | None = None
    """(windows,): the text that each is of. None to get the features of each window."""

    def to(self, device: torch.device) -> _Batch:
        return _Batch(self.ids.to(device), *(None if part is None else part.to(device) for part in self[1:]))


class TextEncoder(Encoder):
    """The rows of its features are the pooled embedding, and the mean token of an inner layer, for the wording."""

    record: TextRecord
    together, reads_names = 2048, True
    remedy = "Check the name and the connection, or give --backbone the folder of a sentence encoder."

    def _read(self, folder: Path, recorded: TextRecord | None) -> _Network:
        from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoConfig, AutoModel

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if not hasattr(config, "vocab_size"):
            raise ValueError(f"it is a model of type '{config.model_type}', and this memory is for texts")
        weights = identified(self.name, folder, recorded, "--backbone")
        # Of T5, only the encoder.
        model_class = MODEL_FOR_TEXT_ENCODING_MAPPING.get(type(config), AutoModel)
        model = pretrained(model_class, folder, ("pooler.",), dtype=self.runtime.encoder_dtype)
        if getattr(model, "pooler", None):
            model.pooler = None
        self._tokenizer = tokenizer_of(folder)
        self._tokenizing = threading.Lock()  # A call sets the tokenizer's truncation.
        own = _json(folder / "sentence_bert_config.json")
        limits = own.get("max_seq_length"), self._tokenizer.model_max_length, _LONGEST_WINDOW
        self.record = recorded or TextRecord(
            revision=weights.revision,
            digest=weights.digest,
            window=min(filter(None, (*limits, positions_of(model)))),
            pooling=_pooling(folder),
            lower_case=own.get("do_lower_case", False),
            inner_layer=max(1, config.num_hidden_layers * 2 // 3),
        )
        if self.record.window > _LONGEST_WINDOW or self.record.inner_layer > config.num_hidden_layers:
            raise ValueError("the memory records another window or depth than it has")
        self.width = config.hidden_size
        # Products of integers are the same in any shape, and the fused attention takes each window by itself.
        self._shape_matters = (self.runtime.precision, model.config._attn_implementation) != ("int8", "sdpa")
        self._mixes_lengths = not self._shape_matters and unpadded.allow(model)
        return _Network(model, self.record)

    def prepared(self, item: Text) -> Windows:
        return self._windows([item])[0]

    def collated(self, prepared: Sequence[Windows]) -> _Batch:
        windows = [torch.tensor(window) for text in prepared for window in text]
        return _Batch(
            pad_sequence(windows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0),
            pad_sequence(list(map(torch.ones_like, windows)), batch_first=True),
            torch.tensor([index for index, text in enumerate(prepared) for _ in text]),
        )

    def names(self, labels: Sequence[str]) -> Tensor:
        rows = torch.stack(list(self.embed((Text(spoken(label)) for label in labels), apart=False)))
        return _NAME_SCALE * normalize(rows[:, 0])

    def signature(self) -> tuple[dict[str, tuple[Tensor, tuple[int, ...]]], dict[str, Any]]:
        """The tokenizer is recorded whole, set to cut after one window and to pad."""
        tokenizer = copy.deepcopy(self._tokenizer.backend_tokenizer)
        tokenizer.enable_truncation(self.record.window)
        tokenizer.enable_padding(pad_id=self._tokenizer.pad_token_id or 0)
        ids, mask, _ = self.collated(self._windows([Text("a"), Text("a a a")]))
        assert mask is not None
        tensors = {"input_ids": (ids, (0, 1)), "attention_mask": (mask, (0, 1))}
        return {**tensors}, {"tokenizer": tokenizer.to_str(), "lower_case": self.record.lower_case}

    def of_tensors(self, *tensors: Tensor) -> _Batch:
        return _Batch(*tensors)

    def _windows(self, texts: Sequence[Text]) -> list[Windows]:
        strings = [text.whole.strip().lower() if self.record.lower_case else text.whole.strip() for text in texts]
        with self._tokenizing:
            encoded = self._tokenizer(
                strings, truncation=True, max_length=self.record.window, return_attention_mask=False
            )
        return [[part.ids for part in (whole, *whole.overflowing)] for whole in encoded.encodings]

    def embed(self, items: Iterable[Text], adapter: Adapter | None = None, *, apart: bool = True) -> Iterator[Tensor]:
        network = self.network(adapter)
        calls = Calls(self.runtime, self.record.window, self._mixes_lengths, filled=apart and self._shape_matters)
        run = partial(self._mixed, network) if calls.mixed else partial(self._alike, network, calls)
        spread = self.runtime.overlapped if apart and self.runtime.batch == 1 else self.runtime.spread
        for texts in batched(items, self.together):
            owned = [(index, window) for index, windows in enumerate(self._windows(texts)) for window in windows]
            owned.sort(key=lambda pair: len(pair[1]))
            features = torch.cat(list(spread(run, calls.of([window for _, window in owned]))))
            owners, lengths = torch.from_numpy(np.array([(index, len(window)) for index, window in owned])).T
            yield from _joined(features, owners, lengths)

    @torch.no_grad()
    def _mixed(self, network: Any, call: Windows) -> Tensor:
        groups = [torch.tensor(list(same)) for _, same in groupby(call, len)]
        states = unpadded.states(network.model, groups, self.record.inner_layer)
        return torch.cat([network.pooled(*own, torch.ones_like(ids)) for own, ids in zip(states, groups, strict=True)])

    @torch.no_grad()
    def _alike(self, network: nn.Module, calls: Calls, call: Windows) -> Tensor:
        batch = _Batch(*calls.tensors(call, self._tokenizer.pad_token_id or 0))
        features: Tensor = network(batch.to(self.runtime.device))
        return features[: len(call)].cpu()


class _Network(nn.Module):
    def __init__(self, model: Any, record: TextRecord) -> None:
        super().__init__()
        self.model, self.pooling, self.inner_layer = model, record.pooling, record.inner_layer

    def forward(self, batch: _Batch) -> Tensor:
        output = self.model(input_ids=batch.ids, attention_mask=batch.mask, output_hidden_states=True)
        mask = torch.ones_like(batch.ids) if batch.mask is None else batch.mask
        features = self.pooled(output[0], output.hidden_states[self.inner_layer], mask)
        return features if batch.owners is None else _joined(features, batch.owners, mask.sum(1))

    def pooled(self, last: Tensor, inner: Tensor, mask: Tensor) -> Tensor:
        rows = (self.pooling, last), ("mean", inner)
        return torch.stack([_POOLINGS[kind](tokens.float(), mask[..., None].float()) for kind, tokens in rows], 1)


def _joined(features: Tensor, owners: Tensor, lengths: Tensor) -> Tensor:
    """(windows, R, W) to (texts, R, W): the mean by length, with elements of about 1, like a class token's."""
    sums = features.new_zeros(int(owners.max()) + 1, *features.shape[1:])
    sums = sums.index_add(0, owners, features * lengths[:, None, None])
    return normalize(sums, dim=2) * math.sqrt(features.shape[2])


def _pooling(folder: Path) -> Any:
    """As sentence-transformers has it, in the older form of its file or the newer. Without one, the mean."""
    paths = [module["path"] for module in _json(folder / "modules.json") if module["type"].endswith(".Pooling")]
    config = _json(folder / paths[0] / "config.json") if paths else {}
    named = f"{config.get('pooling_mode', '')} {[key for key, on in config.items() if on is True]}"
    return next((name for name in _POOLINGS if name in named), "mean")


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}
