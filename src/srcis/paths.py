"""Paths as users type them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from srcis.errors import DataError, SettingsError


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded where it names a home. `Path.expanduser` raises on a file called `~draft.png`."""
    return Path(os.path.expanduser(name))


def existing(name: str | os.PathLike[str]) -> Path:
    path = user_path(name)
    if not os.fspath(name) or not os.path.exists(path):
        raise DataError(f"'{name}' does not exist. Check the path.")
    return path


def writable(name: str | os.PathLike[str]) -> Path:
    """A file to write, checked before the long work."""
    path = user_path(name)
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise SettingsError(f"Can't write to {path}. Name a file in an existing, writable folder.")
    return path


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to. What is written there, and beside it, takes its place only once it is whole."""
    try:
        with tempfile.TemporaryDirectory(prefix=".srcis-", dir=file.parent) as folder:
            yield Path(folder, file.name)
            for draft in Path(folder).iterdir():
                draft.replace(file.with_name(draft.name))
    except OSError as error:
        raise SettingsError(f"Can't write to {file}: {error.strerror}. Check the free space.") from error
