"""Data sets of Hugging Face and of PyTorch, as inputs and labels. Neither library is imported for it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from srcis.data.images import Picture
from srcis.data.readers import is_indexable, is_list
from srcis.data.tables import column_key
from srcis.errors import DataError, some_of


def labelled(data: Any, text_column: str | None, label_column: str | None) -> Any:
    """A data set as (input, label) pairs, with the names of its classes for their numbers. Other data as it is."""
    if _is_hugging_faces(data):
        data, inputs = _of_hugging_face(data, text_column)
        pairs = _rows(data, inputs, _column(data, label_column or "label", "label_column"))
        return list(pairs) if isinstance(data, Sized) else pairs
    return _of_torch(data) if _is_from(data, "torch.utils.data") else data


def unlabelled(data: Any, text_column: str | None) -> Any:
    """A data set's inputs. Other data as it is."""
    if _is_hugging_faces(data):
        data, inputs = _of_hugging_face(data, text_column)
        rows: Iterable[Any] = _rows(data, inputs, None)
    elif _is_from(data, "torch.utils.data"):
        data = rows = _of_torch(data)
    else:
        return data
    sources = (row[0] if is_list(row) else row for row in rows)
    return list(sources) if isinstance(data, Sized) else sources


def _of_torch(data: Any) -> Iterable[Any]:
    loader, data = (data, data.dataset) if hasattr(data, "collate_fn") else (None, data)
    if not is_indexable(data) or hasattr(data, "__iter__"):
        return (_named(data, row) for row in data)
    # A loader's sampler may leave out the examples that are meant for a test.
    chosen = range(len(data)) if loader is None else loader.sampler
    if loader is not None and not hasattr(loader.batch_sampler or loader, "sampler"):
        chosen = chain.from_iterable(loader.batch_sampler)
    return [_row(data, index, f"#{index}") for index in sorted(set(map(int, chosen)))]


def _row(data: Any, index: int, name: str) -> Any:
    if hasattr(data, "indices") and hasattr(data, "dataset"):  # A Subset
        return _row(data.dataset, int(data.indices[index]), name)
    if hasattr(data, "cumulative_sizes"):  # A ConcatDataset, each of whose parts numbers its classes anew
        part = bisect_right(data.cumulative_sizes, index)
        return _row(data.datasets[part], index - [0, *data.cumulative_sizes][part], name)
    if hasattr(data, "class_to_idx") and hasattr(data, "samples"):  # An ImageFolder: its file, untransformed
        file, label = data.samples[index]
        return _named(data, (Path(file), label))
    row = _named(data, data[index])
    if is_list(row) and not isinstance(row[0], str | Path):
        return Picture(lambda: data[index][0], name), *row[1:]  # Decoded again when it is needed.
    return row


def _named(data: Any, row: Any) -> Any:
    names = getattr(data, "classes", None)
    if names is None or not is_list(row) or len(row) != 2 or isinstance(row[1], str):
        return row
    return row[0], names[int(row[1])]


def _is_hugging_faces(data: object) -> bool:
    return _is_from(data, "datasets") and hasattr(data, "with_format")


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
