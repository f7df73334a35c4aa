"""Quicker forms of a transformer's frozen layers, for a CPU. They run on oneDNN, which comes with torch."""

import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

# Adding this to a float32 rounds it to an integer, whose lowest byte is then that integer plus `_ZERO`.
_ZERO = 128
_ROUNDER = 1.5 * 2**23 + _ZERO
_USUAL_ROWS = 128
TINY = 1e-30

Product = Callable[[Tensor], Tensor]
"""Rows to their product with a weight, plus a bias."""

_latest = threading.local()


def unfused_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """With a few hundred tokens, two matrix products in bf16 beat torch's fused kernel."""
    dtype = query.dtype
    query, key, value = (part.to(torch.bfloat16, memory_format=torch.contiguous_format) for part in (query, key, value))
    scores = torch.baddbmm(query.new_zeros(()), query.flatten(0, 1), key.flatten(0, 1).mT, beta=0, alpha=scaling)
    attended = (scores.softmax(-1).unflatten(0, query.shape[:2]) @ value).transpose(1, 2)
    return attended.to(dtype, memory_format=torch.contiguous_format), None


def floating(dtype: torch.dtype, weight: Tensor, bias: Tensor | None) -> Product:
    """In `dtype`, with the weight put in oneDNN's layout once, not at every call."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), _USUAL_ROWS)
    bias = None if bias is None else bias.to(dtype)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.to(dtype), packed, bias, "none", [], "").to(rows.dtype)


def integer(weight: Tensor, bias: Tensor | None) -> Product:
    """In 8 bits, for float32 rows. Each row and each output has its own scale.

    So nothing is calibrated, and a row's result does not depend on any other row.
    """
    multiplied = of_integers(*quantised(weight, 127 if has_vnni() else 64))

    def product(rows: Tensor) -> Tensor:
        integers, scales = _rounded(rows)
        result = multiplied(integers)
        return result.mul_(scales) if bias is None else torch.addcmul(bias, result, scales, out=result)

    return product


def quantised(weight: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Integers up to `largest`, and the scale of each row."""
    steps = weight.abs().amax(1).clamp_min_(TINY) / largest
    return (weight / steps[:, None]).round_().to(torch.int8).contiguous(), steps


def of_integers(weight: Tensor, steps: Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weight, [_USUAL_ROWS, weight.shape[1]])
    zeros = torch.zeros(len(weight), dtype=torch.int64)
    # The rows are unsigned, because oneDNN has only a very slow kernel for signed ones with this layout.
    return lambda rows: torch.ops.onednn.qlinear_pointwise.default(
        rows, 1.0, _ZERO, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """As bytes, with the scale of each row. Queries, keys and values are of the same rows, so the latest are kept."""
    latest: tuple[Tensor, int, Tensor, Tensor] | None = getattr(_latest, "rows", None)
    if latest is None or latest[0] is not rows or latest[1] != rows._version:
        scratch = rows.abs()
        scales = scratch.amax(-1, keepdim=True).clamp_min_(TINY).div_(127)
        torch.addcmul(_rounder(rows.shape[-1]), rows, scales.reciprocal(), out=scratch)
        latest = _latest.rows = rows, rows._version, scratch.view(torch.int32).to(torch.uint8), scales
    return latest[2:]


@cache
def _rounder(width: int) -> Tensor:
    return torch.full((width,), _ROUNDER)  # With a whole row, the addition is vectorised.


@cache
def has_vnni() -> bool:
    """Without VNNI, pairs of products are added in 16 bits, which only weights of 7 bits can't overflow."""
    multiplied = of_integers(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64))
    result = multiplied(torch.full((_USUAL_ROWS, 64), _ZERO + 127, dtype=torch.uint8))
    return bool((result == 64 * 127 * 127).all())


class FrozenLinear:
    """A linear layer's `forward` by one of the products above. Gradients pass through it by the same."""

    def __init__(self, linear: nn.Linear, make: Callable[[Tensor, Tensor | None], Product]) -> None:
        self._weight, self._make = linear.weight.detach(), make
        self.onward = make(self._weight, linear.bias)

    @cached_property
    def back(self) -> Product:
        return self._make(self._weight.T, None)

    def forward(self, input: Tensor) -> Tensor:
        if not input.requires_grad:
            return self.onward(input)
        result: Tensor = _Through.apply(input, self)
        return result


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.onward(rows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.back(gradients[0]), None
