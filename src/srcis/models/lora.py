"""Low-rank adapters: plain tensors, which a network takes on while it trains and takes in to predict."""

import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from srcis.errors import SettingsError, StoreError


class Factors(NamedTuple):
    """A change of `b @ a` to one layer's weight."""

    a: Tensor
    """(rank, inputs)"""
    b: Tensor
    """(outputs, rank)"""


Adapter = dict[str, Factors]
"""The factors of each adapted layer, by the layer's name."""


def linear_layers(network: nn.Module, targets: Collection[str]) -> list[str]:
    """The names of the linear layers of the kinds in `targets`, or of all."""
    layers = [
        name
        for name, layer in network.named_modules()
        # The one inside torch's MultiheadAttention is read, never called.
        if (isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D")
        and not isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear)
    ]
    kinds = {name.rpartition(".")[2] for name in layers}
    if unknown := set(targets) - kinds:
        raise SettingsError(
            f"lora_targets: this model has no layer '{min(unknown)}'. Choose from: {', '.join(sorted(kinds))}."
        )
    return [name for name in layers if not targets or name.rpartition(".")[2] in targets]


class AdaptedNetwork:
    """Puts LoRA on the named `layers` of a frozen network, in place.

    The factors are given to it, so they may be parameters that are being trained, or a function of others.
    """

    def __init__(self, network: nn.Module, layers: Iterable[str], rank: int, seed: int) -> None:
        self._network, self._rank, self._seed = network, rank, seed
        self.device = next(network.parameters()).device
        self._layers = {name: _LowRank(network.get_submodule(name)) for name in layers}
        for name, layer in self._layers.items():
            network.set_submodule(name, layer)

    def blank(self) -> Adapter:
        """An adapter that changes nothing yet: B is zero, and A is PEFT's uniform start.

        A is the same for every task. Eq. 10 multiplies each task's B by every other task's A, and those
        cross terms would otherwise be noise.
        """
        random = torch.Generator().manual_seed(self._seed)
        return {
            name: Factors(
                (2 * torch.rand(self._rank, layer.inputs, generator=random) - 1) / math.sqrt(layer.inputs),
                torch.zeros(layer.outputs, self._rank),
            )
            for name, layer in self._layers.items()
        }

    def wear(self, adapter: Adapter) -> None:
        """The network runs with this adapter from now on."""
        for name, layer in self._layers.items():
            layer.factors = adapter[name]

    def __call__(self, inputs: Any, adapter: Adapter) -> Tensor:
        """Features, on the CPU."""
        self.wear(adapter)
        features: Tensor = self._network(inputs.to(self.device))
        return features.cpu()


class _LowRank(nn.Module):
    """PEFT's LoRA layer at scale 1, with the sum folded into the second product."""

    factors: Factors
    inputs: int
    outputs: int

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        # GPT-2's Conv1D is a linear layer with its weight transposed.
        self.outputs, self.inputs = layer.weight.shape if isinstance(layer, nn.Linear) else layer.weight.T.shape

    def __getattr__(self, name: str) -> Any:
        """Some models look at a layer's weight or bias."""
        return getattr(self.layer, name) if name in ("weight", "bias") else super().__getattr__(name)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.inputs)
        a, b = (factor.to(rows) for factor in self.factors)  # Kept in float32, and rounded only for the product.
        outputs: Tensor = self.layer(rows).addmm_(rows @ a.T, b.T)
        return outputs.view(*inputs.shape[:-1], -1)


def merge_into(network: nn.Module, adapter: Adapter) -> nn.Module:
    """Gives the network's layers new weights that include the adapter, so that it costs no time."""
    layers = dict(network.named_modules())
    for name, (a, b) in adapter.items():
        layer = layers.get(name)
        weight = getattr(layer, "weight", torch.zeros(0))
        if (
            layer is None
            or (a.ndim, b.ndim) != (2, 2)
            or b.shape[1] != len(a)
            or {len(b), a.shape[1]} != {*weight.shape}
        ):
            raise StoreError(f"The memory's adapter does not fit the layer '{name}'. It was not written by srcis.")
        layer.weight = nn.Parameter(
            (weight.float() + (b @ a if isinstance(layer, nn.Linear) else a.T @ b.T)).to(weight.dtype),
            requires_grad=False,
        )
    return network


def same(one: Adapter, other: Adapter) -> bool:
    return one.keys() == other.keys() and all(
        all(map(torch.equal, one[name], other[name], strict=True)) for name in one
    )


def moved(adapter: Adapter, device: torch.device | str, *, trainable: bool = False) -> Adapter:
    """A copy on `device`, cut off from any gradients so far."""
    return {
        name: Factors(*(factor.detach().to(device, copy=True).requires_grad_(trainable) for factor in factors))
        for name, factors in adapter.items()
    }
