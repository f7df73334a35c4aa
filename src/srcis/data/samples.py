"""Whatever the user gives as data or as inputs, turned into one stream."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import zip_longest
from typing import Any, NamedTuple

from srcis.data import folders, tables
from srcis.data.labels import clean_label
from srcis.data.readers import Item, Reader, is_indexable, is_list
from srcis.errors import DataError
from srcis.paths import existing

_END = object()


class Sample(NamedTuple):
    item: Item
    label: str

    def key(self) -> tuple[str, str]:
        return self.item.name, self.label


def read_samples(
    reader: Reader, data: Any, labels: Iterable[Any] | None = None, label_column: str | None = None
) -> Iterable[Sample]:
    """Labelled inputs: a list where they can be gone through again, otherwise an iterator.

    `data` is a folder of class folders, a table, rows, (input, label) pairs, or inputs beside `labels`.
    """
    plural, column = reader.kind.plural, tables.column_key(label_column or "label")
    if labels is None and isinstance(data, str | os.PathLike):
        path = existing(data)
        if path.is_dir():
            rows = [(reader.item(file, 0), label) for file, label in folders.labelled_files(path, reader.kind)]
        elif path.suffix.lower() in tables.SUFFIXES:
            rows = [(item, cells[column]) for item, cells in reader.rows(path, {column: "--label-column"})]
        else:
            raise DataError(f"{path} has no labels. Name a folder of class folders, or a table with a label column.")
        return [_sample(item, label) for item, label in rows]
    if labels is None:
        if not isinstance(data, Iterable) and not is_indexable(data):
            raise DataError(f"Can't learn from {type(data).__name__}. Give a folder, or {plural} and labels.")
        pairs = enumerate(data.items() if isinstance(data, Mapping) else data)
        samples = (_pair(reader, pair, column, index, transient=not is_list(data)) for index, pair in pairs)
        return list(samples) if is_list(data) or isinstance(data, Mapping) else samples
    unordered = isinstance(labels, str | Mapping | Set) or isinstance(data, Set)
    if unordered or not isinstance(labels, Iterable) or (not is_indexable(data) and reader.is_one(data)):
        raise DataError(f"Give the {plural} and the labels as two lists of the same length.")
    zipped = _zipped(reader.items(data), labels, plural)
    return list(zipped) if reader.is_whole(data) else zipped


def read_inputs(reader: Reader, inputs: Any) -> Iterable[Item]:
    """What is to be classified: one or many files, folders, tables or objects."""
    if reader.is_path(inputs) or reader.is_one(inputs):
        inputs = [inputs]
    if is_list(inputs) or (isinstance(inputs, Iterable) and not is_indexable(inputs)):
        transient = not is_list(inputs)
        items: Iterable[Item] = (
            item for index, source in enumerate(inputs) for item in reader.expanded(source, index, transient=transient)
        )
    else:
        items = reader.items(inputs)
    return list(items) if reader.is_whole(inputs) else items


def _sample(item: Item, label: object) -> Sample:
    return Sample(item, clean_label(label, item.name.rstrip(",")))


def _pair(reader: Reader, pair: Any, column: str, index: int, *, transient: bool) -> Sample:
    if isinstance(pair, Mapping) and column in (cells := tables.by_key(pair)):
        pair = pair, cells[column]
    if not is_list(pair) or len(pair) != 2:
        raise DataError(f"Item #{index} has no label. Give (input, label) pairs, or the labels as a second list.")
    return _sample(reader.item(pair[0], index, transient=transient), pair[1])


def _zipped(items: Iterable[Item], labels: Iterable[Any], plural: str) -> Iterator[Sample]:
    for index, (item, label) in enumerate(zip_longest(items, labels, fillvalue=_END)):
        if not isinstance(item, Item) or label is _END:
            short = "labels" if label is _END else plural
            raise DataError(f"The {short} ran out after {index}. Give exactly one label for each.")
        yield _sample(item, label)
