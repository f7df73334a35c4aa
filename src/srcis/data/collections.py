"""Data sets of Hugging Face and of PyTorch, as inputs and labels. Neither library is imported for it."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any

from srcis.data.images import Picture
from srcis.data.readers import is_indexable, is_list
from srcis.data.tables import column_key
from srcis.errors import DataError, some_of


def labelled(data: Any, text_column: str | None, label_column: str | None) -> Any:
    """A data set as (input, label) pairs, with the names of its classes for their numbers. Other data as it is."""
    if _is_from(data, "datasets"):
        data, inputs = _of_hugging_face(data, text_column)
        label = _column(data, label_column or "label", "label_column")
        pairs = _rows(data, inputs, label)
        return list(pairs) if isinstance(data, Sized) else pairs
    if not _is_from(data, "torch.utils.data"):
        return data
    if hasattr(data, "collate_fn"):  # A DataLoader
        data = data.dataset
    whole = data
    while hasattr(whole, "indices") and hasattr(whole, "dataset"):  # A Subset
        whole = whole.dataset
    names = getattr(whole, "classes", None)

    def pair(row: Any, index: int) -> Any:
        if not is_list(row) or len(row) != 2:
            return row
        source, label = row
        if names and not isinstance(label, str):
            label = names[int(label)]
        if isinstance(source, str | Path) or not indexable:
            return source, label
        return Picture(lambda: data[index][0], f"#{index}"), label  # Decoded again when it is needed.

    indexable = is_indexable(data) and not hasattr(data, "__iter__")
    if is_list(files := getattr(data, "samples", [])) and files and names:  # An ImageFolder: its files, untransformed.
        return [(Path(file), names[label]) for file, label in files]
    if indexable:
        return [pair(data[index], index) for index in range(len(data))]
    return (pair(row, index) for index, row in enumerate(data))


def unlabelled(data: Any, text_column: str | None) -> Any:
    """A Hugging Face data set's inputs. Other data as it is."""
    if not _is_from(data, "datasets") or not (isinstance(data, Mapping) or hasattr(data, "column_names")):
        return data
    data, inputs = _of_hugging_face(data, text_column)
    sources = (source for source, _ in _rows(data, inputs, None))
    return list(sources) if isinstance(data, Sized) else sources


def _is_from(data: object, package: str) -> bool:
    return any(kind.__module__.startswith(f"{package}.") for kind in type(data).__mro__)


def _of_hugging_face(data: Any, text_column: str | None) -> tuple[Any, str]:
    """The data set with its images left encoded, and the column of its inputs."""
    if isinstance(data, Mapping):
        raise DataError(f"This data set has the splits {some_of(list(data))}. Give one of them, as in data['train'].")
    data = data.with_format(None)
    images = {name: kind for name, kind in (data.features or {}).items() if type(kind).__name__ == "Image"}
    if text_column or not images:
        return data, _column(data, text_column or "text", "text_column")
    if len(images) > 1:
        raise DataError(f"This data set has images in {some_of(list(images))}. Keep one, with `select_columns`.")
    name, kind = images.popitem()
    return data.cast_column(name, type(kind)(decode=False)), name


def _column(data: Any, wanted: str, option: str) -> str:
    names: Iterable[str] = data.column_names or next(iter(data), ())
    if found := [name for name in names if column_key(name) == column_key(wanted)]:
        return found[0]
    raise DataError(f"This data set has no column '{wanted}'. Give `{option}` one of: {', '.join(names)}.")


def _rows(data: Any, inputs: str, label: str | None) -> Iterator[tuple[Any, Any]]:
    names = getattr((data.features or {}).get(label), "names", None)
    for index, row in enumerate(data):
        source, own = row[inputs], row[label] if label else None
        if isinstance(source, Mapping):  # An image, as its bytes or as its file
            name = source["path"] or f"#{index}"
            if not source["bytes"]:
                source = Picture(Path(name), name)
            else:
                source = Picture(
                    partial(_bytes, data, inputs, index) if isinstance(data, Sized) else source["bytes"], name
                )
        yield source, (names[own] if own is not None and own >= 0 else None) if names else own


def _bytes(data: Any, column: str, index: int) -> Any:
    return data[index][column]["bytes"]
