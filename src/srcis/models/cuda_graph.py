"""A frozen network as a CUDA graph. With one call a batch, Python no longer holds up the threads that decode."""

import threading

import torch
from torch import Tensor, nn

_recording = threading.Lock()  # torch records one graph at a time.


class Replayed:
    """The network's own kernels, recorded at the first call. Every call must have that call's shape."""

    def __init__(self, network: nn.Module) -> None:
        self._network, self._turn = network, threading.Lock()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        # The graph has one place for its inputs and one for its outputs. Callers may have streams of their own.
        with self._turn, torch.cuda.device(inputs.device), torch.inference_mode(False), torch.no_grad():
            self._graph = self._graph or self._recorded(inputs)
            self._free.wait()
            self._inputs.copy_(inputs)
            self._graph.replay()
            outputs = self._outputs.clone()
            self._free.record()
        return outputs

    def _recorded(self, inputs: Tensor) -> torch.cuda.CUDAGraph:
        self._inputs, self._free = inputs.clone(), torch.cuda.Event()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with _recording:
            with torch.cuda.stream(stream):  # The libraries set themselves up in a first pass, which can't be recorded.
                self._network(self._inputs)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs: Tensor = self._network(self._inputs)
        return graph
