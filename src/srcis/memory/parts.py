"""A memory's tensors as they are stored: one safetensors file for each part."""

from collections.abc import Callable

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from srcis.errors import StoreError
from srcis.memory.manifest import Manifest
from srcis.memory.state import Directions, Memory, Names, Prototypes, View
from srcis.memory.statistics import Statistics
from srcis.models.encoder import Encoder
from srcis.models.lora import Adapter, Factors

Tensors = dict[str, Tensor]

# The sums are in small parts, so that two states of a memory share those of the classes that did not change.
_CLASSES_A_PART = 16
# What is solved anew at every change needs no more digits than an answer shows.
_ROUNDED = {"weight": torch.int16, "plain": torch.int8}


def to_parts(memory: Memory) -> dict[str, bytes]:
    """The content of each part. A memory that was read without `to_learn` has only those that prediction needs."""
    parts = {f"short-term-{index}": _flat(adapter) for index, adapter in enumerate(memory.short_term)}
    if len(memory.seen["hashes"]):
        parts["seen"] = memory.seen
    for index, view in enumerate(memory.views):
        own = view.prototypes._asdict()
        parts[f"prototypes-{index}"] = _rounded(own) if isinstance(view.prototypes, Directions) else own
        if view.statistics:
            parts[f"statistics-{index}"] = view.statistics.folded()
            for block, sums in enumerate(view.statistics.sums.float().split(_CLASSES_A_PART)):
                parts[f"sums-{index}-{block}"] = {"sums": sums}
        if view.projection is not None:
            parts[f"projection-{index}"] = {"projection": view.projection}
        if view.names:
            parts[f"names-{index}"] = _rounded(view.names._asdict())
        if view.adapter:
            parts[f"long-term-{index}"] = _flat(view.adapter)
    return {part: save({name: t.contiguous() for name, t in tensors.items()}) for part, tensors in parts.items()}


def from_parts(manifest: Manifest, read: Callable[[str], bytes], *, to_learn: bool) -> Memory:
    """Without `to_learn`, only what prediction needs is read. Tensors that don't fit raise `ValueError`."""

    def tensors(part: str) -> Tensors:
        try:
            return load(read(part))
        except SafetensorError as error:
            raise ValueError(f"{manifest.files[part]} has a false header") from error

    memory = Memory(manifest, [])
    for index, record in enumerate(manifest.views):
        solved, classes = record.prototypes == "solved", len(manifest.classes) - record.first_class
        own = tensors(f"prototypes-{index}")
        view = View(Directions(**_restored(own)) if solved else Prototypes(**own))
        if f"projection-{index}" in manifest.files:
            view.projection = tensors(f"projection-{index}")["projection"]
        if f"names-{index}" in manifest.files:
            view.names = Names(**_restored(tensors(f"names-{index}")))
        if f"long-term-{index}" in manifest.files:
            view.adapter = _adapter(tensors(f"long-term-{index}"))
        _check_shapes(view, classes)
        if to_learn and solved:
            blocks = [tensors(f"sums-{index}-{block}")["sums"] for block in range(-(-classes // _CLASSES_A_PART))]
            if {block.shape[1:] for block in blocks} != {view.prototypes.weight.shape[1:]}:
                raise ValueError("its sums and its prototypes differ in width")
            view.statistics = Statistics.unfolded(torch.cat(blocks), **tensors(f"statistics-{index}"))
            if view.statistics.counts.tolist() != list(manifest.classes.values())[record.first_class :]:
                raise ValueError("its classes and its statistics differ in their counts")
        memory.views.append(view)
    if to_learn:
        memory.seen = tensors("seen")
        if torch.bincount(memory.seen["classes"].clamp(0, len(manifest.classes))).tolist() != [
            *manifest.classes.values()
        ]:
            raise ValueError("its classes and its hashes differ in their counts")
        memory.short_term = [_adapter(tensors(f"short-term-{i}")) for i in range(manifest.short_term_adapters)]
    return memory


def _check_shapes(view: View, classes: int) -> None:
    """An empty tensor takes no room whatever its other sizes are, so none may be empty."""
    sizes = {"C": classes}
    forms = dict.fromkeys(("bias", "temperature", "usual", "meaningful"), "C") | {"usual_plain": "", "sharpness": ""}
    forms |= {"weight": "CD", "plain": "CD", "sketch": "SD", "sketch_bias": "S", "centre": "D"}
    named = [(name, forms[name], tensor) for name, tensor in view.prototypes._asdict().items()]
    named += [
        (name, forms[name].replace("D", "W"), t) for name, t in (view.names._asdict() if view.names else {}).items()
    ]
    named += [] if view.projection is None else [("projection", "FR", view.projection)]
    for name, form, tensor in named:
        expected = [sizes.setdefault(letter, size) for letter, size in zip(form, tensor.shape, strict=False)]
        if tensor.ndim != len(form) or list(tensor.shape) != expected or not tensor.numel():
            raise ValueError(f"`{name}` has the shape {tuple(tensor.shape)}, for {classes} classes")


def check_fit(view: View, encoder: Encoder) -> None:
    """Once the encoder is loaded, its width can be compared too."""
    width = encoder.width * (encoder.rows if isinstance(view.prototypes, Directions) else 1)
    inputs, random = (width, 0) if view.projection is None else view.projection.shape
    names = view.names.weight.shape[1] if view.names else encoder.width
    if (inputs, inputs + random, names) != (width, view.prototypes.weight.shape[1], encoder.width):
        raise StoreError(f"The memory's tensors don't fit the encoder {encoder.name}. It was not written by srcis.")


def _rounded(tensors: Tensors) -> Tensors:
    """Matrices as integers, with a scale for each row."""
    for name in _ROUNDED.keys() & tensors.keys():
        rows = tensors[name].float()
        scales = rows.abs().amax(1, keepdim=True).clamp_min(1e-30) / torch.iinfo(_ROUNDED[name]).max
        tensors |= {name: (rows / scales).round().to(_ROUNDED[name]), f"{name}.scales": scales}
    return tensors


def _restored(tensors: Tensors) -> Tensors:
    for name in _ROUNDED.keys() & tensors.keys():
        scales = tensors.pop(f"{name}.scales")
        if tensors[name].ndim != 2 or scales.shape != (len(tensors[name]), 1):
            raise ValueError(f"`{name}` and its scales differ in shape")
        tensors[name] = tensors[name] * scales
    return tensors


def _flat(adapter: Adapter) -> Tensors:
    return {f"{layer}.{letter}": factor for layer, pair in adapter.items() for letter, factor in pair._asdict().items()}


def _adapter(tensors: Tensors) -> Adapter:
    layers = sorted({name.rpartition(".")[0] for name in tensors})
    return {layer: Factors(tensors[f"{layer}.a"], tensors[f"{layer}.b"]) for layer in layers}
