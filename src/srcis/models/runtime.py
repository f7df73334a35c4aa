"""Where and how models run on this machine. None of it is stored in a memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice

import torch
from torch import Tensor, nn

from srcis.errors import SettingsError
from srcis.models.kernels import FrozenLinear, floating, has_vnni, integer, unfused_attention

# What an encoder's weights are loaded in. In int8, everything but the matrix products stays in float32.
_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.float32}
# On a CPU, one image on each core is faster than a batch across all: no core waits for another.
_BATCH = {"cuda": 64, "mps": 16, "cpu": 1}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    """Of the encoders."""
    threads: int
    batch: int

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None) -> Runtime:
        """The fastest that this machine has, unless the arguments or the environment say otherwise."""
        device = device or os.environ.get("SRCIS_DEVICE")
        precision = precision or os.environ.get("SRCIS_PRECISION")
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        usable = [name for name, there in present.items() if there]
        names = usable + [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if device and device not in names:
            raise SettingsError(f"This machine has no device '{device}'. Choose from: {', '.join(names)}.")
        chosen = torch.device(device or usable[0])
        if chosen == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # Each process of a launcher takes its own.
            chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        precisions = [name for name in _PRECISIONS if name != "int8" or _has_int8(chosen)]
        if precision and precision not in precisions:
            raise SettingsError(
                f"This {chosen.type} has no precision '{precision}'. Choose from: {', '.join(precisions)}."
            )
        fastest = {"int8": _has_int8(chosen), "bf16": _has_bf16(chosen), "fp16": chosen.type == "cuda", "fp32": True}
        precision = precision or next(name for name, there in fastest.items() if there)
        return cls(chosen, precision, torch.get_num_threads(), _BATCH[chosen.type])

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"

    @property
    def encoder_dtype(self) -> torch.dtype:
        return _PRECISIONS[self.precision]

    @property
    def dtype(self) -> torch.dtype:
        """Of the models that write. Their few huge activations suit neither int8 nor fp16."""
        halved = self.precision == "bf16" or (self.precision != "fp32" and _has_bf16(self.device))
        return torch.bfloat16 if halved else torch.float32

    @property
    def _cpu_bf16(self) -> bool:
        return self.device.type == "cpu" and self.dtype == torch.bfloat16 and _has_bf16(self.device)

    @property
    def compiles(self) -> bool:
        """Only where it has been measured to beat torch: with VNNI, which processors with AMX also have."""
        return self.precision == "int8" and has_vnni() and find_spec("openvino") is not None

    @property
    def encoder_attention(self) -> str:
        """The name of the attention function for transformers to use in an image encoder."""
        if not self._cpu_bf16:
            return "sdpa"
        from transformers import AttentionInterface

        AttentionInterface.register("srcis_unfused", unfused_attention)
        return "srcis_unfused"

    def frozen(self, model: nn.Module) -> nn.Module:
        """Changes `model` in place to its quickest form. Gradients pass through it, but its weights get none."""
        model.to(self.device)
        if self._cpu_bf16:
            for _, layer in _linear_layers(model):
                layer.forward = FrozenLinear(layer, partial(floating, self.dtype)).forward  # type: ignore[method-assign]
        return model

    def encoding(self, encoder: nn.Module, delicate: str | None) -> nn.Module:
        """Like `frozen`, in the precision of the encoders. No layer with `delicate` in its name is in int8."""
        if self.precision != "int8":
            return self.frozen(encoder)

        def convert(named: tuple[str, nn.Linear]) -> None:
            name, layer = named
            product = partial(floating, self.dtype) if delicate and delicate in name else integer
            layer.forward = FrozenLinear(layer, product).forward  # type: ignore[method-assign]

        list(self.overlapped(convert, _linear_layers(encoder)))
        for name, part in list(encoder.named_modules()):
            if type(part).__name__ == "GELUTanh":  # The exact one is within 0.0005 of it, and four times as quick.
                encoder.set_submodule(name, nn.GELU())
        return encoder

    def rows[T](
        self, items: Iterable[T], load: Callable[[T], Tensor], run: Callable[[Tensor], Tensor]
    ) -> Iterator[Tensor]:
        """`run` on each loaded item, in order, with loading overlapped and a bounded number in flight.

        Kernels round differently for different shapes, so `run` always sees one shape. That keeps an
        item's result independent of its neighbours.
        """
        run = torch.no_grad()(run)
        size = self.batch
        if size == 1:
            yield from self.overlapped(lambda item: run(load(item)[None])[0], items)
            return
        loaded = self.overlapped(load, items, ahead=2 * size)
        running = torch.zeros(0)
        while batch := list(islice(loaded, size)):  # A GPU works on one batch while the next is gathered.
            padded = torch.stack(batch + batch[:1] * (size - len(batch)))
            pinned = self.device.type == "cuda"
            padded = (padded.pin_memory() if pinned else padded).to(self.device, non_blocking=pinned)
            done, running = running.cpu(), run(padded)[: len(batch)]
            yield from done
        yield from running.cpu()

    def spread[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """`map` of model calls: one on each core where there are enough, and otherwise one at a time on all."""
        return self.overlapped(work, items) if self.batch == 1 < self.threads <= len(items) else map(work, items)

    def overlapped[T, R](self, work: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
        """`map`, on one single-threaded worker for each core."""
        if isinstance(items, Sequence) and len(items) == 1:  # A worker adds up to a fifth to a short text's time.
            yield self._as_a_worker(work, items[0])
            return
        pool = ThreadPoolExecutor(self.threads, initializer=_one_thread)
        try:
            yield from pool.map(work, items, buffersize=max(ahead, 4 * self.threads))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.threads)  # The workers also changed the default for new threads.

    def _as_a_worker[T, R](self, work: Callable[[T], R], item: T) -> R:
        """In the caller's thread, with the same result: on one core, and free of the caller's modes."""
        _one_thread()
        try:
            with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
                return work(item)
        finally:
            torch.set_num_threads(self.threads)


def _one_thread() -> None:
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line.
    torch.set_num_threads(1)


def _linear_layers(model: nn.Module) -> list[tuple[str, nn.Linear]]:
    """Exactly Linear: the subclass inside MultiheadAttention is read, never called."""
    return [(name, layer) for name, layer in model.named_modules() if type(layer) is nn.Linear]


def _has_int8(device: torch.device) -> bool:
    return (
        device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))
    )


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    flags = torch.cpu.get_capabilities()
    return bool((flags.get("avx512_bf16") or flags.get("amx_bf16")) and torch.ops.mkldnn._is_mkldnn_bf16_supported())
