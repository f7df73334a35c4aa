"""A frozen network as an OpenVINO graph with weights of 8 bits. The activations are scaled as they pass."""

import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from srcis.models.kernels import TINY, quantised

_GROUPS = 128, 64, 32
"""In OpenVINO's own rounding, the first of these that divides the width is how many activations share a scale."""
_exporting = threading.Lock()


class Graph(NamedTuple):
    layers: bytes
    weights: bytes


class Compiled:
    """Called like the network that was traced, with the same shape. Each thread that calls it gets one core."""

    def __init__(self, graph: Graph, threads: int) -> None:
        core = _openvino().Core()
        model = core.read_model(*graph)
        self.width: int = model.output(0).shape[-1]
        options = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "dynamic",  # Each step in the type that the graph gives it.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": next((size for size in _GROUPS if self.width % size == 0), 0),
        }
        self._model, self._own = core.compile_model(model, "CPU", options), threading.local()

    def __call__(self, batch: Tensor) -> Tensor:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        return torch.from_numpy(self._own.request.infer([batch.numpy()])[0])


def traced(network: nn.Module, example: Tensor, delicate: str | None, *, bf16: bool) -> Graph:
    """Attention, and layers with `delicate` in their names, stay in floating point: in `bf16`, or in float32."""
    model, rounded = _converted(network, example), cache(_rounded)  # Queries, keys and values share their rows.
    for node in model.get_ordered_ops():
        kind, sources = node.get_type_name(), [source.get_node() for source in node.input_values()]
        linear = kind == "MatMul" and sources[1].get_type_name() == "Constant" and node.get_attributes()["transpose_b"]
        if linear and not (delicate and delicate.replace(".", "_") in " ".join(node.input_value(1).get_names())):
            _in_8_bits(node, rounded)
        elif bf16 and (linear or kind == "ScaledDotProductAttention"):
            _in_bf16(node)
    model.validate_nodes_and_infer_types()
    with tempfile.TemporaryDirectory() as folder:
        _openvino().save_model(model, file := Path(folder, "graph.xml"), compress_to_fp16=False)
        return Graph(file.read_bytes(), file.with_suffix(".bin").read_bytes())


def _converted(network: nn.Module, example: Tensor) -> Any:
    """By the front end itself, since `convert_model` reports its use if the program has loaded the telemetry."""
    ov = _openvino()
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

    with _exporting, warnings.catch_warnings(action="ignore"):
        program = torch.export.export(network, (example,))
        decoder = TorchFXPythonDecoder.from_exported_program(program, dynamic_shapes=False)
    front = ov.frontend.FrontEndManager().load_by_framework("pytorch")
    model, passes = front.convert(front.load(decoder)), ov.passes.Manager()
    passes.register_pass(ov.passes.ConstantFolding())
    passes.run_passes(model)
    return model


def _in_8_bits(product: Any, rounded: Callable[[Any], tuple[Any, Any]]) -> None:
    """One scale for each token allows the quickest kernel. An MLP's wide hidden rows have outliers, and need more."""
    ops = _openvino().opset13
    integers, steps = quantised(torch.tensor(product.input_value(1).get_node().data), 127)
    weight = ops.multiply(ops.convert(ops.constant(integers.numpy()), "f32"), ops.constant(steps[:, None].numpy()))
    product.input(1).replace_source_output(weight.output(0))
    outputs, inputs = integers.shape
    if inputs <= outputs:
        (rows, scales), users = rounded(product.input_value(0)), product.output(0).get_target_inputs()
        product.input(0).replace_source_output(rows.output(0))
        _redirect(users, ops.multiply(product, scales))


def _rounded(rows: Any) -> tuple[Any, Any]:
    """As integers of 8 bits, with the scale of each row."""
    ops = _openvino().opset13
    tiny, low, high = (ops.constant(np.float32(value)) for value in (TINY, -128, 127))
    scales = ops.divide(ops.maximum(ops.reduce_max(ops.abs(rows), [-1], keep_dims=True), tiny), high)
    return ops.fake_quantize(ops.divide(rows, scales), low, high, low, high, levels=256), scales


def _in_bf16(node: Any) -> None:
    ops, users = _openvino().opset13, node.output(0).get_target_inputs()
    for port in node.inputs():
        source = port.get_source_output().get_node()
        # Ahead of a transposition, which OpenVINO can then make a part of the attention.
        start = source.input(0) if source.get_type_name() == "Transpose" else port
        if start.get_element_type().is_real():
            start.replace_source_output(ops.convert(start.get_source_output(), "bf16").output(0))
    _redirect(users, ops.convert(node, "f32"))


def _redirect(users: Iterable[Any], source: Any) -> None:
    for user in users:
        user.replace_source_output(source.output(0))


@cache
def _openvino() -> Any:
    # Importing it reports to Intel, unless it finds its telemetry package missing.
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino.passes
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
    # Its bindings deadlock if two threads are the first to pass them an array.
    given = openvino.opset13.parameter([1], np.float32)
    openvino.Core().compile_model(openvino.Model([openvino.opset13.abs(given)], [given]), "CPU")(
        [np.zeros(1, np.float32)]
    )
    return openvino
