"""Fewer tokens for the later blocks of a vision transformer, after Token Merging (Bolya et al., 2023)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def merged(tokens: Tensor, sizes: Tensor, looks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Averages the most alike of the (B, T, W) `tokens` until `count` are left, which is at least half.

    `sizes` (B, T) is the number of patches in each, and they are compared by their `looks` (B, T, K). The first is
    the class token, which stays as it is.
    """
    batch, length = sizes.shape
    units = normalize(looks[:, 1:].detach() - looks[:, 1:].detach().mean(1, keepdim=True), dim=2)
    # Every second token may join one of the others. Ward's cost is the spread that their average would lose.
    givers, takers = sizes[:, 1::2, None], sizes[:, None, 2::2]
    costs, partners = ((1 - units[:, ::2] @ units[:, 1::2].mT) * (givers * takers / (givers + takers))).min(2)
    chosen = costs.topk(length - count, largest=False).indices
    own = torch.arange(length, device=sizes.device).expand(batch, -1)
    homes = own.scatter(1, 2 * chosen + 1, 2 * partners.gather(1, chosen) + 2)
    places = ((homes == own).flatten().cumsum(0) - 1).view(batch, -1).gather(1, homes).flatten()
    totals = sizes.new_zeros(batch * count).index_add_(0, places, sizes.flatten())
    shares = tokens.flatten(0, 1) * (sizes.flatten() / totals[places])[:, None]
    means = shares.new_zeros(batch * count, tokens.shape[2]).index_add_(0, places, shares)
    return means.view(batch, count, -1), totals.view(batch, count)
