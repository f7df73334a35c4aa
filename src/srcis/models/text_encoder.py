"""A sentence encoder. A text longer than it reads is cut into windows, and all of them count."""

import copy
import json
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from srcis.data.labels import spoken
from srcis.data.streams import batched
from srcis.data.texts import Text
from srcis.models.encoder import Encoder
from srcis.models.hub import identified, positions_of, pretrained, tokenizer_of
from srcis.models.lora import Adapter
from srcis.models.record import TextRecord

_LONGEST_WINDOW = 512
_NAME_SCALE = 20  # The one that sentence-transformers trains with.
_TOKENS_A_CALL = {"cpu": 512, "mps": 2048, "cuda": 8192}
# A call that must have its full shape is smaller, because a single text pays for all of it.
_APART_SHARE = 4
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1),
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -math.inf).amax(1),
    "lasttoken": lambda tokens, mask: tokens[torch.arange(len(tokens)), mask.sum((1, 2)).long() - 1],
}

Windows = list[list[int]]
"""The tokens of one text."""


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
        """Windows of one length go together, so nothing is padded."""
        network, fills = self.network(adapter), apart and self._shape_matters
        budget = _TOKENS_A_CALL[self.runtime.device.type] // (_APART_SHARE if fills else 1)

        @torch.no_grad()
        def run(call: list[list[int]]) -> Tensor:
            filling = call[:1] * (budget // len(call[0]) - len(call)) * fills
            features: Tensor = network(_Batch(torch.tensor(call + filling)).to(self.runtime.device))
            return features[: len(call)].cpu()

        for texts in batched(items, self.together):
            by_length = defaultdict(list)
            for index, windows in enumerate(self._windows(texts)):
                for window in windows:
                    by_length[len(window)].append((index, window))
            calls = [c for size in sorted(by_length) for c in batched(by_length[size], max(1, budget // size))]
            spread = self.runtime.overlapped if apart and self.runtime.batch == 1 else self.runtime.spread
            features = torch.cat(list(spread(run, [[window for _, window in call] for call in calls])))
            owners, lengths = torch.tensor([(index, len(window)) for call in calls for index, window in call]).T
            yield from _joined(features, owners, lengths)


class _Network(nn.Module):
    def __init__(self, model: Any, record: TextRecord) -> None:
        super().__init__()
        self.model, self.pooling, self.inner_layer = model, record.pooling, record.inner_layer

    def forward(self, batch: _Batch) -> Tensor:
        output = self.model(input_ids=batch.ids, attention_mask=batch.mask, output_hidden_states=True)
        mask = torch.ones_like(batch.ids) if batch.mask is None else batch.mask
        rows = (self.pooling, output[0]), ("mean", output.hidden_states[self.inner_layer])
        features = torch.stack([_POOLINGS[kind](tokens.float(), mask[..., None].float()) for kind, tokens in rows], 1)
        return features if batch.owners is None else _joined(features, batch.owners, mask.sum(1))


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
