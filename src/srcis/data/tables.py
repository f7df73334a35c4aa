"""The rows of a table, as people save it: delimited text, JSON Lines or an Excel workbook."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from srcis.errors import DataError

SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx"})
_HEADER_WITHIN = 30
_LARGEST = 10**9

Row = tuple[int, dict[str, Any]]
"""A line number, and the cells by column name."""
_Cells = tuple[int, list[str]]


def column_key(name: str) -> str:
    """Column names match in any letter case."""
    return name.strip().casefold()


def by_key(row: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(str(name)): cell for name, cell in row.items()}


def unframed(data: Any) -> Any:
    """A data frame's rows, where going through it would give its column names. Other data as it is."""
    if hasattr(data, "columns") and hasattr(data, "to_dict"):
        return data.to_dicts() if hasattr(data, "to_dicts") else data.to_dict("records")
    return data


def read_rows(table: Path, required: Sequence[str] | Mapping[str, str]) -> Iterator[Row]:
    """Each row that is not empty, with its `required` columns filled in. Cells stay text, except in JSON.

    `required` may give each column the flag that names another.
    """
    keys = [column_key(name) for name in required]
    try:
        rows = _reader(table)(table, keys)
    except _NoHeaderError:
        absent = [name for name in required if not has_columns(table, [name])] or list(required)
        flags = [flag for name in absent if isinstance(required, Mapping) and (flag := required[name])]
        remedy = f"Name the right one with {' and '.join(flags)}." if flags else "Name its columns so."
        raise DataError(f"{table} has no header with the column(s) {' and '.join(absent)}. {remedy}") from None
    for line, row in rows:
        filled = {key for key, cell in by_key(row).items() if cell is not None and str(cell).strip()}
        if missing := [key for key in keys if key not in filled]:
            raise DataError(f"{table}, line {line}, has no {missing[0]}. Fill it in or delete the row.")
        yield line, row


def has_columns(table: Path, names: Sequence[str]) -> bool:
    try:
        _reader(table)(table, [column_key(name) for name in names])
    except _NoHeaderError:
        return False
    return True


def _reader(table: Path) -> Callable[[Path, Sequence[str]], Iterator[Row]]:
    return {".jsonl": _json_lines, ".ndjson": _json_lines, ".xlsx": _workbook}.get(table.suffix.lower(), _delimited)


def read_text(file: Path) -> str:
    try:
        _check_size(file, file.stat().st_size)
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{file} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from error
    except OSError as error:
        raise DataError(f"Can't read {file}: {error.strerror}. Check the path and its permissions.") from error


def _check_size(table: Path, size: int) -> None:
    if size > _LARGEST:
        raise DataError(f"{table} holds over {_LARGEST // 10**9} GB. Split it into several tables.")


def _json_lines(table: Path, keys: Sequence[str]) -> Iterator[Row]:
    rows = _objects(table)
    first = list(islice(rows, _HEADER_WITHIN))
    if not first:
        raise DataError(f"{table} has no rows. Put one JSON object on each line.")
    if not set(keys) <= {key for _, row in first for key in by_key(row)}:
        raise _NoHeaderError
    return chain(first, rows)


def _objects(table: Path) -> Iterator[Row]:
    for line, content in enumerate(read_text(table).split("\n"), 1):
        try:
            row = json.loads(content.strip() or "{}")
        except ValueError as error:
            raise DataError(f"{table}, line {line}, is not JSON. Put one object on each line.") from error
        if not isinstance(row, dict):
            raise DataError(f"{table}, line {line}, is not a JSON object. Put one on each line.")
        if row:
            yield line, row


def _workbook(table: Path, keys: Sequence[str]) -> Iterator[Row]:
    import openpyxl

    def shown(value: object) -> str:
        text = "" if value is None else str(value).strip()
        return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text

    def filled(sheet: Any) -> list[_Cells]:
        sheet.reset_dimensions()  # One coloured cell in the far corner would make it 17 billion cells.
        rows = ((line, list(map(shown, row))) for line, row in enumerate(sheet.iter_rows(values_only=True), 1))
        return [(line, cells) for line, cells in rows if line <= _HEADER_WITHIN or any(cells)]

    try:
        with zipfile.ZipFile(table) as archive:
            _check_size(table, sum(part.file_size for part in archive.infolist()))
        with closing(openpyxl.load_workbook(table, read_only=True, data_only=True)) as book:
            sheets = {sheet.title: filled(sheet) for sheet in book.worksheets}
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise DataError(f"Can't read the workbook {table}: {error}. Save it again as .xlsx.") from error
    found = {}
    for title, rows in sheets.items():
        if header := _header(table, rows, keys):
            found[title] = header, rows[header[0] :]
    if len(found) > 1:
        raise DataError(f"{table} has these columns on several sheets: {', '.join(found)}. Save one sheet alone.")
    if not found:
        raise _NoHeaderError
    (_, names), body = found.popitem()[1]
    return _named(table, names, body, "Give that column a name.")


def _delimited(table: Path, keys: Sequence[str]) -> Iterator[Row]:
    """The header also settles the separator."""
    lines = io.StringIO(read_text(table))
    separators = "\t,;|" if table.suffix.lower() == ".tsv" else ",;\t|"
    above = ""
    for line, content in enumerate(islice(lines, _HEADER_WITHIN), 1):
        for separator in sorted(separators, key=content.count, reverse=True):
            two = (text[: csv.field_size_limit()] for text in (above, content))
            rows = [next(csv.reader([text], delimiter=separator, skipinitialspace=True)) for text in two]
            if header := _header(table, enumerate(rows, line - 1), keys, skip=1):
                remedy = f"Put quotes around a cell that contains {separator!r}."
                return _named(table, header[1], _split(table, lines, separator, line, len(rows[1])), remedy)
        above = content
    raise _NoHeaderError


def _split(table: Path, lines: Iterable[str], separator: str, after: int, width: int) -> Iterator[_Cells]:
    lines = list(lines)
    if separator == "\t" and width > 1 and all(line.count("\t") == width - 1 for line in lines if line.strip()):
        # Each line is a whole row. Many programs write tabs without quoting, so a stray quote is just text.
        for number, line in enumerate(lines, after + 1):
            yield number, [_unquoted(cell.strip()) for cell in line.split("\t")]
        return
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield after + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise DataError(f"{table}, line {after + reader.line_num}: {error}. Check its quotes.") from error


def _unquoted(cell: str) -> str:
    inside = cell[1:-1]
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inside.replace('""', "")
    return inside.replace('""', '"').strip() if quoted else cell


def _header(table: Path, rows: Iterable[_Cells], keys: Sequence[str], skip: int = 0) -> _Cells | None:
    """The first row that has all the names, after `skip` rows."""
    padded: Iterable[_Cells] = chain([(0, [])], islice(rows, _HEADER_WITHIN))
    for (_, above), (line, cells) in islice(pairwise(padded), skip, None):
        found = [column_key(cell) for cell in cells]
        # One name alone may be a value, such as the channel `text`. A header has no full row just above it.
        full_above = len(list(filter(None, above))) >= max(2, len(list(filter(None, found))))
        if full_above and len({*keys, "label"} & set(found)) < 2:
            continue
        if twice := [key for key in keys if found.count(key) > 1]:
            raise DataError(f"{table}, line {line}, has two columns named '{twice[0]}'. Rename one.")
        if set(keys) <= set(found):
            last = max(place for place, key in enumerate(found) if key)
            return line, [cell.strip() for cell in cells[: last + 1]]
    return None


def _named(table: Path, names: list[str], rows: Iterable[_Cells], remedy: str) -> Iterator[Row]:
    header = list(map(column_key, names))
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise DataError(f"{table}, line {line}, has more cells than the header. {remedy}")
        # Tables that were joined end to end repeat their header.
        if any(cells) and list(map(column_key, cells[: len(names)])) != header:
            yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}


class _NoHeaderError(Exception):
    pass
