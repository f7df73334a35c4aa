"""What a caller gives as data or as inputs, in any of its forms."""

from collections.abc import Iterable
from typing import Any

from srcis.data import collections
from srcis.data.kinds import kind_of, refuse_a_file_name
from srcis.data.readers import READERS, Item
from srcis.data.samples import Sample, read_inputs, read_samples
from srcis.data.tables import unframed


def samples_of(
    data: Any, labels: Iterable[Any] | None, text_column: str | None, label_column: str | None, expected: str | None
) -> tuple[str, Iterable[Sample]]:
    """Whether the data is of `images` or of `texts`, and its samples."""
    if labels is None:
        data = collections.labelled(data, text_column, label_column)
    kind, data = kind_of(data, labels is None, text_column, label_column, expected)
    return kind, read_samples(READERS[kind](text_column), data, labels, label_column)


def items_of(inputs: Any, text_column: str | None, kind: str) -> tuple[Iterable[Item], bool]:
    """The items, and whether they were given as just one, not as a collection."""
    reader = READERS[kind](text_column)
    if not reader.is_path(inputs):
        refuse_a_file_name(inputs)
    inputs = unframed(collections.unlabelled(inputs, text_column))
    return read_inputs(reader, inputs), reader.is_one(inputs)
