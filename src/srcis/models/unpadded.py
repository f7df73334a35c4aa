"""Texts of several lengths in one call of a BERT, with no padding. Only attention takes each length by itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_NAME = "srcis_unpadded"
_KINDS = ("bert", "roberta", "xlm-roberta")  # A token's position enters in the embeddings alone.


def allow(model: Any) -> bool:
    """Readies the model for `states`, if it is of a kind that can be. Its usual calls work as before."""
    if model.config.model_type not in _KINDS or model.config.is_decoder:
        return False
    from transformers import AttentionInterface, AttentionMaskInterface

    fused = AttentionInterface()["sdpa"]

    def attention(module: nn.Module, *parts: Any, shapes: Sequence[torch.Size] = (), **options: Any) -> Any:
        """`parts` are the queries, keys and values, each (1, heads, tokens, width), and the mask."""
        if not shapes:
            return fused(module, *parts, **options)
        groups = zip(*(_grouped(part.transpose(1, 2), shapes) for part in parts[:3]), strict=True)
        attended = (fused(module, *(part.transpose(1, 2) for part in own), None, **options)[0] for own in groups)
        return _in_one_row(list(attended)), None

    AttentionInterface.register(_NAME, attention)
    AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(_NAME)
    return True


def states(model: Any, groups: Sequence[Tensor], inner_layer: int) -> list[tuple[Tensor, Tensor]]:
    """For each group of (B, T) tokens, the (B, T, width) outputs of the last layer and of the inner one."""
    shapes = [ids.shape for ids in groups]
    tokens = _in_one_row([model.embeddings(ids) for ids in groups])
    for index, block in enumerate(model.encoder.layer, 1):
        tokens = block(tokens, None, shapes=shapes)
        if index == inner_layer:
            inner = tokens
    return list(zip(_grouped(tokens, shapes), _grouped(inner, shapes), strict=True))


def _in_one_row(groups: Sequence[Tensor]) -> Tensor:
    return torch.cat([group.flatten(0, 1) for group in groups])[None]


def _grouped(row: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = row[0].split([shape.numel() for shape in shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]
