"""Which windows of text go through an encoder together, and in what shape."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from srcis.models.runtime import Runtime

_SHORTEST_PADDED = 16
_TOKENS_A_CALL = {"cpu": 512, "mps": 2048, "cuda": 8192}
# A call that must have its full shape is smaller, because a single text pays for all of it.
_FILLED_SHARE = 4

Windows = list[list[int]]
"""The tokens of each window."""


@dataclass(frozen=True)
class Calls:
    runtime: Runtime
    longest: int
    mixed: bool
    """A call may have windows of several lengths."""
    filled: bool
    """Copies of its first window fill a call up, so that its shape does not depend on the other texts."""

    @property
    def _tokens(self) -> int:
        return _TOKENS_A_CALL[self.runtime.device.type] // (_FILLED_SHARE if self.filled else 1)

    def of(self, windows: Windows) -> list[Windows]:
        """Windows, from the shortest up, cut into calls of at most `_tokens` or of one window."""
        calls: list[Windows] = []
        tokens, room, last = self._tokens, 0, None
        for window, shape in zip(windows, map(self._shape, windows), strict=True):
            if shape[0] > room or (shape != last and not self.mixed):
                calls.append([])
                room = tokens
            calls[-1].append(window)
            room, last = room - shape[0], shape
        return calls

    def tensors(self, call: Windows, pad: int) -> tuple[Tensor, Tensor | None]:
        """The tokens of a call that is not mixed, and its mask if it has padding."""
        size, padded = self._shape(call[0])
        ids = np.array([window + [pad] * (size - len(window)) for window in call], np.int64)
        mask = np.arange(size) < np.array([[len(window)] for window in call])
        copies = max(0, self._tokens // size - len(call)) if self.filled else 0
        rows = np.pad(np.arange(len(call)), (0, copies))
        return torch.from_numpy(ids[rows]), torch.from_numpy(mask[rows]) if padded else None

    def _shape(self, window: list[int]) -> tuple[int, bool]:
        """The length that it is run at, and whether that is with padding.

        A CPU pays for each token, and an accelerator for each call. There, only a full window has no padding:
        transformers drops a mask that hides nothing and takes another kernel, so neighbours would change the rounding.
        """
        size = len(window)
        if self.runtime.batch > 1:
            size = min(max(_SHORTEST_PADDED, 1 << size.bit_length()), self.longest)
        return size, size > len(window)
