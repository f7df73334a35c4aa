"""A pretrained encoder: images or texts in, features out."""

import copy
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from srcis.models.hub import load_model
from srcis.models.lora import AdaptedNetwork, Adapter, linear_layers, merge_into, same
from srcis.models.record import EncoderRecord
from srcis.models.runtime import Runtime
from srcis.settings import Settings

MOST_ADAPTERS = 2
"""In use at once, on one encoder."""


class Encoder(ABC):
    """The frozen backbone, and the same with an adapter."""

    record: EncoderRecord
    width: int
    rows: ClassVar[int] = 2
    """An input's features are (rows, width). The first row is the encoder's own summary."""
    together: int
    """The number of inputs that are worth handling at once."""
    remedy: ClassVar[str]
    reads_names: bool
    busy = False
    """Whether it has enough work to be worth compiling."""
    delicate: str | None = None
    """A part of the names of the layers that need more than 8 bits."""

    def __init__(self, name: str, settings: Settings, recorded: EncoderRecord | None, runtime: Runtime) -> None:
        self.name, self.runtime, self._settings, self._recorded = name, runtime, settings, recorded
        self._making = threading.Lock()
        self._adapted: deque[tuple[Adapter, nn.Module]] = deque(maxlen=MOST_ADAPTERS)
        self._open()

    def _open(self) -> None:
        """Sets `record`, `width`, `together` and `reads_names`."""
        _ = self._network

    @cached_property
    def _network(self) -> nn.Module:
        read = partial(self._read, recorded=self._recorded)
        return load_model(self.name, read, **self._lookup)

    @property
    def _lookup(self) -> dict[str, Any]:
        """A new record is made from all the model's files. An old one holds what they said."""
        return {"role": "encoder", "remedy": self.remedy, "recorded": self._recorded, "whole": not self._recorded}

    def _release(self) -> None:
        """Lets go of the weights in torch. They are read again for an adapter, or for export."""
        self._recorded = self.record
        for name in ("_network", "_frozen"):
            vars(self).pop(name, None)

    @abstractmethod
    def _read(self, folder: Path, recorded: Any) -> nn.Module:
        """Sets `record` and `width`, and returns a network from what `collated` gives to (B, rows, width)."""

    @abstractmethod
    def prepared(self, item: Any) -> Any:
        """The input as numbers."""

    @abstractmethod
    def collated(self, prepared: Sequence[Any]) -> Any:
        """Prepared inputs as one batch."""

    @abstractmethod
    def names(self, labels: Sequence[str]) -> Tensor:
        """(N, width), whose products with a unit summary are logits. Only where it `reads_names`."""

    def shared(self, item: Any) -> Any:
        """The input in a form that several encoders can read for the cost of one reading."""
        return item

    @property
    def size(self) -> int:
        """The number of its weights."""
        return sum(weight.numel() for weight in self._network.parameters())

    @abstractmethod
    def embed(self, items: Iterable[Any], adapter: Adapter | None = None, *, apart: bool = True) -> Iterator[Tensor]:
        """(rows, width) in float32 for each input, in order.

        With `apart`, not even the rounding of an input's features depends on its neighbours.
        """

    def network(self, adapter: Adapter | None) -> nn.Module:
        """In its quickest form in torch, which is made on first use."""
        with self._making:
            return self._frozen if adapter is None else self._with(adapter)

    @abstractmethod
    def signature(self) -> tuple[dict[str, tuple[Tensor, tuple[int, ...]]], dict[str, Any]]:
        """For export: by name, an example of each input tensor and its free dimensions; and how to prepare them."""

    @abstractmethod
    def of_tensors(self, *tensors: Tensor) -> Any:
        """Those tensors as a batch."""

    def trainable(self, rank: int, targets: tuple[str, ...], seed: int) -> AdaptedNetwork:
        """The backbone with LoRA layers, through which gradients flow."""
        network = self._copy()
        if self.runtime.precision == "fp16":  # Gradients would vanish in it.
            network.float()
        network = self.runtime.encoding(network, self.delicate)
        return AdaptedNetwork(network, linear_layers(network, targets), rank, seed)

    @cached_property
    def _frozen(self) -> nn.Module:
        return self.runtime.encoding(self._copy(), self.delicate)

    def _with(self, adapter: Adapter) -> nn.Module:
        for known, network in tuple(self._adapted):
            if known is adapter or same(known, adapter):
                return network
        network = self.runtime.encoding(merge_into(self._copy(), adapter), self.delicate)
        self._adapted.append((adapter, network))
        return network

    def _copy(self) -> nn.Module:
        """New modules over the same weights."""
        return copy.deepcopy(
            self._network, {id(weight): nn.Parameter(weight, False) for weight in self._network.parameters()}
        )
