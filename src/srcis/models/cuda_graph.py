"""Networks as CUDA graphs. With one call a batch, Python holds up neither the card nor the threads that decode."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_one_at_a_time = threading.Lock()


@contextmanager
def _own_stream() -> Iterator[None]:
    """To record in. Work must be run once in it first, as the libraries' setting up can't be recorded."""
    callers, stream = torch.cuda.current_stream(), torch.cuda.Stream()
    stream.wait_stream(callers)
    with _one_at_a_time, torch.cuda.stream(stream), torch.autocast("cuda", enabled=False):
        collecting = gc.isenabled()
        gc.disable()  # Freeing an old graph would spoil the recording.
        try:
            yield
        finally:
            if collecting:
                gc.enable()
    callers.wait_stream(stream)


def _recorded(work: Callable[[], Tensor], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """The graph, and the place of its result. Other threads may use the card meanwhile."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), capture_error_mode="thread_local"):
        return graph, work()


class Replayed:
    """A frozen network's own kernels, recorded at the first call. Every call must have that call's shape."""

    def __init__(self, network: Callable[[Tensor], Tensor]) -> None:
        self._network, self._turn = network, threading.Lock()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        # The graph has one place for its inputs and one for its outputs. Callers may have streams of their own.
        with self._turn, torch.cuda.device(inputs.device), torch.inference_mode(False), torch.no_grad():
            if self._graph is None:
                self._inputs, self._free = inputs.clone(), torch.cuda.Event()
                with _own_stream():
                    self._network(self._inputs)
                    self._graph, self._outputs = _recorded(lambda: self._network(self._inputs))
            self._free.wait()
            self._inputs.copy_(inputs)
            self._graph.replay()
            outputs = self._outputs.clone()
            self._free.record()
        return outputs


class ReplayedSteps:
    """The same for training, with a second graph for the gradients of the factors. Only the first shape is recorded."""

    def __init__(self, network: Callable[..., Tensor]) -> None:
        self._network = network
        self._graphs: _Graphs | None = None

    def __call__(self, inputs: Tensor, *factors: Tensor) -> Tensor:
        if not torch.is_grad_enabled() or (self._graphs and not self._graphs.fit(inputs, *factors)):
            return self._network(inputs, *factors)
        with torch.cuda.device(inputs.device):
            self._graphs = self._graphs or _Graphs(self._network, inputs, *factors)
            outputs: Tensor = _Through.apply(self._graphs, inputs, *factors)
        return outputs


class _Graphs:
    def __init__(self, network: Callable[..., Tensor], inputs: Tensor, *factors: Tensor) -> None:
        self.calls = 0
        self._inputs, self._factors = inputs.clone(), [factor.detach().clone().requires_grad_() for factor in factors]

        def gradients(outputs: Tensor, slope: Tensor) -> Tensor:
            each = torch.autograd.grad(outputs, self._factors, slope, materialize_grads=True)
            return torch.cat([gradient.flatten() for gradient in each])

        with _own_stream():
            trial = network(self._inputs, *self._factors)
            self._slope = torch.zeros_like(trial)
            gradients(trial, self._slope)
            self._onward, outputs = _recorded(lambda: network(self._inputs, *self._factors))
            self._back, self._gradients = _recorded(lambda: gradients(outputs, self._slope), self._onward.pool())
        self._outputs = outputs.detach()

    def fit(self, *tensors: Tensor) -> bool:
        return all(own.shape == new.shape for own, new in zip((self._inputs, *self._factors), tensors, strict=True))

    def onward(self, inputs: Tensor, *factors: Tensor) -> Tensor:
        self.calls += 1
        self._inputs.copy_(inputs)
        torch._foreach_copy_(self._factors, factors)
        self._onward.replay()
        return self._outputs.clone()

    def back(self, slope: Tensor) -> list[Tensor]:
        self._slope.copy_(slope)
        self._back.replay()
        parts = self._gradients.clone().split([factor.numel() for factor in self._factors])
        return [part.view_as(factor) for part, factor in zip(parts, self._factors, strict=True)]


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphs: _Graphs, *tensors: Tensor) -> Tensor:
        outputs = graphs.onward(*tensors)
        context.graphs, context.call = graphs, graphs.calls
        return outputs

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        if context.call != context.graphs.calls:
            raise RuntimeError("A later call has overwritten what these gradients need.")
        return None, None, *context.graphs.back(slopes[0])
