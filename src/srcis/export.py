"""A memory as one ONNX model, from pixels or tokens to probabilities. It is the code of prediction, traced."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from srcis.errors import missing_extra
from srcis.memory.state import Memory
from srcis.models.shelf import Models
from srcis.paths import replacing
from srcis.reasoning.path import Reasoning

try:
    import onnxscript  # noqa: F401
except ImportError as error:
    raise missing_extra("`export`", "export") from error


def export(memory: Memory, file: Path, *, all_encoders: bool) -> dict[str, Any]:
    """Writes the model in float32, and returns what is recorded in it."""
    graph = _Graph(Reasoning(memory, Models("cpu", "fp32"), torch.float32), all_encoders)
    examples, shapes, inputs = [], [], []
    for place, (encoder, _) in enumerate(graph.encoders.values()):
        tensors, description = encoder.signature()
        names = [name + f"_{place + 1}" * bool(place) for name in tensors]
        inputs.append({"names": names, "encoder": Path(encoder.name).name, **description})
        examples.append(tuple(tensor for tensor, _ in tensors.values()))
        shapes.append(tuple(dict.fromkeys(free, torch.export.Dim.DYNAMIC) for _, free in tensors.values()))
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            (tuple(examples),),
            input_names=[name for own in inputs for name in own["names"]],
            output_names=["probabilities"],
            dynamic_shapes=(tuple(shapes),),
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():  # They have stack traces, with this machine's paths.
        node.metadata_props.clear()
    recorded = {"labels": list(memory.manifest.classes), "inputs": inputs}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in recorded.items()})
    with replacing(file) as draft:
        program.save(draft)
    return recorded


class _Graph(nn.Module):
    def __init__(self, reasoning: Reasoning, all_encoders: bool) -> None:
        super().__init__()
        self._reasoning, self._slow, manifest = reasoning, all_encoders, reasoning.manifest
        self._views = reasoning.views_consulted if all_encoders else [manifest.lead]
        self.encoders: dict[int, tuple[Any, int]] = {}
        """Each encoder that takes part, and the place of its inputs."""
        for view in self._views:
            self.encoders.setdefault(manifest.backbone_of(view), (reasoning.encoder(view), len(self.encoders)))
        self.networks = nn.ModuleList(reasoning.encoder(view).network(reasoning.adapter(view)) for view in self._views)

    def forward(self, inputs: tuple[tuple[Tensor, ...], ...]) -> Tensor:
        features = {}
        for view, network in zip(self._views, self.networks, strict=True):
            encoder, place = self.encoders[self._reasoning.manifest.backbone_of(view)]
            features[view] = network(encoder.of_tensors(*inputs[place]))
        return self._reasoning.answers(features, slow=self._slow)
