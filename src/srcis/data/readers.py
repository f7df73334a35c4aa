"""How images and texts are each taken from objects, files and tables. Nothing is decoded here."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from srcis.data import folders, images, tables, texts
from srcis.data.images import Picture
from srcis.data.texts import Text
from srcis.errors import DataError, some_of
from srcis.paths import existing, user_path

Item = Picture | Text


def shown(item: Item) -> str:
    """An input as a result names it: the file, or else the text itself."""
    return item.name if isinstance(item, Picture) else item.file or item.whole


@dataclass(frozen=True)
class Reader(ABC):
    text_column: str | None = None

    kind: ClassVar[folders.FileKind]

    @abstractmethod
    def is_one(self, value: object) -> bool:
        """Whether `value` is a single input, as opposed to a collection of them."""

    @abstractmethod
    def item(self, source: object, index: int, *, transient: bool = False) -> Item:
        """One input. A `transient` source may change as soon as the next is asked for."""

    @abstractmethod
    def rows(self, table: Path, also: Mapping[str, str] = {}) -> list[tuple[Item, dict[str, Any]]]:
        """Each row's input, and its cells by `column_key`. `also` maps more required columns to their flags."""

    @abstractmethod
    def is_path(self, source: object) -> bool:
        """Whether `source` names a file or a folder."""

    def items(self, sources: Any) -> Iterator[Item]:
        if isinstance(sources, Iterable) and not isinstance(sources, str):
            transient = not is_list(sources)
            return (self.item(source, index, transient=transient) for index, source in enumerate(sources))
        raise DataError(f"Expected {self.kind.plural}, not {sources!r}. Give a list of them.")

    def is_whole(self, sources: object) -> bool:
        """Whether all the inputs can be listed at no cost."""
        return isinstance(sources, Sized)

    def expanded(self, source: object, index: int, *, transient: bool) -> list[Item]:
        """The inputs of a folder or a table, or the one input that `source` is."""
        if not isinstance(source, str | os.PathLike) or not self.is_path(source) or self.is_one(source):
            return [self.item(source, index, transient=transient)]
        path = existing(source)
        if path.is_dir():
            return [self.item(file, index) for file in folders.files_in(path, self.kind)]
        return [item for item, _ in self.rows(path)]


class ImageReader(Reader):
    kind = folders.FileKind("images", images.SUFFIXES, ".jpg")

    def is_path(self, source: object) -> bool:
        return isinstance(source, str | os.PathLike)

    def is_one(self, value: object) -> bool:
        if isinstance(value, str | os.PathLike):
            return not os.path.isdir(user_path(value)) and Path(value).suffix.lower() not in tables.SUFFIXES
        shape: tuple[int, ...] = getattr(value, "shape", ())
        if len(shape) == 3 and shape[2] > 4:
            if isinstance(value, np.ndarray) and shape[0] in (3, 4):
                raise DataError(
                    f"An array of shape {shape} may be one colour image or several grey ones. "
                    "Put the channels last, or give a list of images."
                )
            return not isinstance(value, np.ndarray) and shape[0] in (1, 3, 4)  # A tensor has its channels first.
        return len(shape) in (2, 3) or isinstance(value, Image.Image | bytes | io.IOBase)

    def item(self, source: object, index: int, *, transient: bool = False) -> Picture:
        if isinstance(source, Mapping):
            source = tables.by_key(source).get("path", source)
        if isinstance(source, Picture):
            return source
        if isinstance(source, str | os.PathLike):
            return Picture(existing(source), os.fspath(source))
        if isinstance(source, io.IOBase):
            return Picture(source.read(), str(getattr(source, "name", f"#{index}")))
        picture = Picture(source, str(getattr(source, "filename", "") or f"#{index}"))
        if not transient or picture.is_encoded:
            return picture
        try:
            return Picture(picture.open(), picture.name)
        except DataError:  # Whoever opens it next will say so, and may go on without it.
            return picture

    def items(self, sources: Any) -> Iterator[Item]:
        if self.is_whole(sources) and not is_list(sources):  # A data set may decode an image when it is indexed.
            return (Picture(partial(sources.__getitem__, index), f"#{index}") for index in range(len(sources)))
        return super().items(sources)

    def is_whole(self, sources: object) -> bool:
        return is_indexable(sources)

    def rows(self, table: Path, also: Mapping[str, str] = {}) -> list[tuple[Item, dict[str, Any]]]:
        """A relative path starts at the table's folder, and may be in Windows' form."""
        rows: list[tuple[Item, dict[str, Any]]] = []
        missing = []
        for line, row in tables.read_rows(table, {"path": "", **also}):
            cells = tables.by_key(row)
            name = str(cells["path"])
            spellings = (table.parent / user_path(spelling) for spelling in (name, name.replace("\\", "/")))
            if file := next(filter(os.path.isfile, spellings), None):
                rows.append((Picture(file, str(file)), cells))
            else:
                missing.append(f"{name} (line {line})")
        if missing:
            raise DataError(
                f"{table} names files that do not exist: {some_of(missing)}. "
                f"Give paths that are absolute, or relative to {table.parent.resolve()}."
            )
        if not rows:
            raise DataError(f"{table} has no rows below its header. Add one for each image.")
        return rows


class TextReader(Reader):
    """A string is always a text, so that nobody's message can name a file. A file is given as a `Path`."""

    kind = texts.FILES

    def is_path(self, source: object) -> bool:
        return isinstance(source, os.PathLike)

    def is_one(self, value: object) -> bool:
        if isinstance(value, os.PathLike):
            return not os.path.isdir(user_path(value)) and Path(value).suffix.lower() in self.kind.suffixes
        return isinstance(value, str | Text | Mapping)

    def item(self, source: object, index: int, *, transient: bool = False) -> Text:
        if isinstance(source, os.PathLike):
            return texts.read_file(self._not_an_image(existing(source)))
        if not isinstance(source, str | Text | Mapping):
            raise DataError(f"Item #{index} is {source!r:.60}, and this memory is for texts. Give a string.")
        text = Text.of(source, self.text_column, "", f"Text #{index}")
        if not text.whole.strip():
            raise DataError(f"Text #{index} is empty. Fill it in or take it out.")
        return text

    def rows(self, table: Path, also: Mapping[str, str] = {}) -> list[tuple[Item, dict[str, Any]]]:
        found = texts.read_texts(self._not_an_image(table), self.text_column, also, prompt_column="")
        return [(text, tables.by_key(text.columns)) for text in found]

    def _not_an_image(self, file: Path) -> Path:
        if file.suffix.lower() in images.SUFFIXES:
            raise DataError(f"{file} is an image, and this memory is for texts. Use another memory for images.")
        return file


READERS: dict[str, type[Reader]] = {"images": ImageReader, "texts": TextReader}


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def is_indexable(value: object) -> bool:
    # A pandas column is indexed by its row labels, not by position.
    by_position = not isinstance(value, Mapping | str | bytes) and not hasattr(value, "iloc")
    return isinstance(value, Sized) and hasattr(value, "__getitem__") and by_position
