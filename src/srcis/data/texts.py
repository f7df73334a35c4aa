"""Texts, from tables, folders or Python."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from srcis.data import folders, tables
from srcis.data.spans import Span, cuts_a_word, mentions
from srcis.errors import DataError
from srcis.paths import existing

FILES = folders.FileKind("texts", frozenset({".txt"}), ".txt")
_LONGEST = 1_000_000


@dataclass(frozen=True)
class Text:
    """One training example. A model reads `prompt` and then `text`, and only `text` carries loss."""

    text: str
    prompt: str = ""
    label: int | None = None
    """The class, for a sequence classifier."""
    entities: Any = None
    """Names, or `[start, end]`, `[start, end, category]` or `{start, end, category, id}` in `prompt + text`."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The row that it came from."""
    origin: str = ""
    """Where it came from, for messages."""
    file: str = ""
    """The file that it is all of."""
    space_at: float = math.inf
    """Where `parted` put a space, which the places in `entities` don't count."""

    def __post_init__(self) -> None:
        if len(self.whole) > _LONGEST:
            raise DataError(f"{self.name} is longer than {_LONGEST:,} characters. Split it.")
        if re.search("[\ud800-\udfff]", self.whole):
            raise DataError(f"{self.name} has half of a character, such as a cut emoji. Take that out.")

    @classmethod
    def of(
        cls, example: Example, text_column: str | None = None, prompt_column: str | None = None, origin: str = ""
    ) -> Text:
        """From a string, or a row with `text` and perhaps `prompt`, `label` and `entities`.

        With an empty `prompt_column`, no prompt is read.
        """
        if isinstance(example, str | Text):
            return cls(example, origin=origin) if isinstance(example, str) else example
        body = tables.column_key(text_column or "text")
        prompt = tables.column_key("prompt" if prompt_column is None else prompt_column)
        # A gap in a data frame is NaN, which differs from itself.
        row = example if isinstance(example, Mapping) else {}
        cells = {key: cell for key, cell in tables.by_key(row).items() if not isinstance(cell, float) or cell == cell}
        for key in (body, *[prompt] * bool(prompt_column)):
            if not isinstance(cells.get(key), str | int | float):
                raise DataError(f"{origin or f'{example!r:.80}'} has no {key}. Give a string, or a row with one there.")
        asked = cells.get(prompt) if prompt not in ("", body) else None
        asked = "" if asked is None else str(asked)
        return cls(str(cells[body]), asked, cells.get("label"), cells.get("entities"), row, origin)

    def parted(self) -> Text:
        """With a space between the prompt and the text, unless they have one."""
        if not self.prompt[-1:].strip() or not self.text[:1].strip():
            return self
        return replace(self, text=f" {self.text}", space_at=len(self.prompt))

    @property
    def whole(self) -> str:
        return self.prompt + self.text

    @property
    def name(self) -> str:
        return self.origin or f"The text {self.whole[:40]!r}"

    def given_spans(self) -> list[Span]:
        if self.entities is None:
            raise DataError(f"{self.name} has no `entities`. Give them, or let `--find ner` find them.")
        entities = self.entities
        if isinstance(entities, str):  # In a cell of a spreadsheet: JSON, or names between semicolons.
            try:
                names = [name.strip() for name in entities.split(";") if name.strip()]
                entities = json.loads(entities) if entities.startswith("[") else names
            except ValueError as error:
                raise DataError(f"{self.name} has `entities` that are not JSON: {error}. Check the quotes.") from error
        listed = entities if isinstance(entities, Iterable) and not isinstance(entities, Mapping) else [entities]
        return [span for entity in listed for span in self._spans(entity)]

    def _spans(self, entity: Any) -> list[Span]:
        if isinstance(entity, str):
            if found := mentions(self.whole, entity):
                return found
            raise DataError(f"{self.name} does not have its entity {entity!r} as whole words. Check the spelling.")
        try:
            if isinstance(entity, Mapping):
                entity = entity["start"], entity["end"], entity.get("category") or entity.get("label"), entity.get("id")
            start, end, *rest = entity
            start, end = start + (start >= self.space_at), end + (end > self.space_at)
            category, identity = (*rest, None, None)[:2]
            if 0 <= start < end <= len(self.whole) and not cuts_a_word(self.whole, start, end):
                return [Span(start, end, str(category or "entity"), None if identity is None else str(identity))]
        except KeyError, TypeError, ValueError:
            pass
        raise DataError(
            f"{self.name} has the entity {entity!r}, which is no stretch of whole words. "
            "Give names, or [start, end] in characters from 0, with the end excluded."
        )


Example = str | Mapping[str, Any] | Text


def as_texts(
    examples: Iterable[Example], text_column: str | None = None, prompt_column: str | None = None
) -> list[Text]:
    if isinstance(examples, str | Mapping | Text) or not isinstance(examples, Iterable):
        raise DataError("Expected a list of examples, not a single one or a dict of columns.")
    return [Text.of(example, text_column, prompt_column) for example in tables.unframed(examples)]


def read_texts(
    name: str | os.PathLike[str],
    text_column: str | None = None,
    also: Mapping[str, str] = {},
    prompt_column: str | None = None,
) -> list[Text]:
    """The rows of a table, which must `also` have these columns, by their flags, or the `.txt` files below a folder.

    A column `prompt` is used where there is one, unless `prompt_column` is empty.
    """
    path, body = existing(name), tables.column_key(text_column or "text")
    if path.is_dir():
        return [read_file(file) for file in folders.files_in(path, FILES)]
    flags = {body: "--text-column", **({prompt_column: "--prompt-column"} if prompt_column else {}), **also}
    texts = [
        Text.of(row, text_column, prompt_column, f"{path}, line {line},").parted()
        for line, row in tables.read_rows(path, flags)
    ]
    if not texts:
        raise DataError(f"{path} has no rows. Add one for each text.")
    return texts


def read_file(file: Path) -> Text:
    if os.path.isfile(file) and file.stat().st_size > 4 * _LONGEST:
        raise DataError(f"{file} is longer than {_LONGEST:,} characters. Split it.")
    if text := tables.read_text(file).strip():
        return Text(text, columns={"path": str(file), "text": text}, origin=str(file), file=str(file))
    raise DataError(f"{file} is empty. Fill it in or take it out.")
