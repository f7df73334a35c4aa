"""Results for other programs, the same from the command and from the server."""

import csv
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any, TextIO

from srcis.results import Prediction

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters in a file's name or a label are shown as escapes, so they can't drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_data(result: Any) -> Any:
    """A result as dicts and lists."""
    if isinstance(result, str | float | int | dict | None):
        return result
    if is_dataclass(result) or hasattr(result, "_asdict"):
        fields = vars(result) if is_dataclass(result) else result._asdict()
        return {name: as_data(value) for name, value in fields.items()}
    return list(map(as_data, result))


def write_csv(predictions: Iterable[Prediction], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for index, p in enumerate(predictions):
        if not index:
            writer.writerow(["input", "label", "confidence", "route", "unknown", "alternatives"])
        cells = p.input, p.label, str(p.confidence), p.route, str(p.unknown).lower(), runners_up(p, None)
        writer.writerow(map(_not_a_formula, cells))


def runners_up(prediction: Prediction, most: int | None) -> str:
    return "; ".join(f"{label} {confidence:.1%}" for label, confidence in prediction.alternatives[:most])


def _not_a_formula(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first."""
    cell = printable(cell)
    return f"'{cell}" if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell
