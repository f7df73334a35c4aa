"""The files in a memory's directory. All but `memory.json` are named after their SHA-256, and never change."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Collection
from pathlib import Path
from typing import Any

from srcis.errors import SrcisError

MANIFEST = "memory.json"
LOCK = ".lock"
PENDING = ".pending"
"""The next manifest. Any other file that is being written starts with this and a hyphen."""
HASHED = re.compile(r"[0-9a-f]{64}\.(safetensors|json)")
_LARGEST_JSON = 2**28


class DamageError(SrcisError):
    """A file is missing, or is not as it was written. The store adds what to do."""


def name_of(content: bytes, suffix: str = ".safetensors") -> str:
    return hashlib.sha256(content).hexdigest() + suffix


def sealed(fields: dict[str, Any]) -> bytes:
    """As JSON, with a checksum that survives other line ends and indentation."""
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1, ensure_ascii=False).encode()


def is_sealed(fields: dict[str, Any]) -> bool:
    """Takes the checksum out."""
    return bool(fields.pop("checksum") == _checksum(fields))


def _checksum(fields: dict[str, Any]) -> str:
    return name_of(json.dumps(fields).encode(), "")


class Directory:
    """Links are not followed, so that a stranger's memory can't reach other files, unless it `has_links` of ours."""

    def __init__(self, path: Path, *, has_links: bool) -> None:
        self.path, self._has_links = path, has_links

    def names(self) -> set[str]:
        return {entry.name for entry in self.path.iterdir()}

    def size(self, name: str) -> int:
        file = self.path / name
        try:
            found = file.stat(follow_symlinks=self._has_links)
        except FileNotFoundError:
            raise DamageError(f"{file} is missing.") from None
        if not stat.S_ISREG(found.st_mode):
            raise DamageError(f"{file} is a link or a folder, not a plain file.")
        if file.suffix == ".json" and found.st_size > _LARGEST_JSON:
            raise DamageError(f"{file} is damaged: it is over {_LARGEST_JSON >> 20} MB.")
        return found.st_size

    def read(self, name: str) -> bytes:
        self.size(name)
        content = (self.path / name).read_bytes()
        if name != MANIFEST:
            self._compare(name, name_of(content, ""))
        return content

    def check(self, name: str) -> None:
        self.size(name)
        with (self.path / name).open("rb") as file:
            self._compare(name, hashlib.file_digest(file, "sha256").hexdigest())

    def _compare(self, name: str, digest: str) -> None:
        if not name.startswith(digest):
            raise DamageError(f"{self.path / name} is damaged: its checksum is wrong.")

    def prepare(self, name: str, content: bytes) -> None:
        """Writes a file to the disk itself, under its pending name."""
        pending = self._pending(name)
        if pending.is_symlink():
            pending.unlink()
        with pending.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def place(self, name: str) -> None:
        self._pending(name).replace(self.path / name)

    def _pending(self, name: str) -> Path:
        return self.path / (PENDING if name == MANIFEST else f"{PENDING}-{name}")

    def flush(self) -> None:
        if os.name == "posix":
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def sweep(self, wanted: Collection[str]) -> None:
        """Deletes our own files but those `wanted`. The pending manifest goes last: it marks the others as waste."""
        for name in self.names().difference(wanted):
            if HASHED.fullmatch(name) or name.startswith(f"{PENDING}-"):
                (self.path / name).unlink()
        (self.path / PENDING).unlink(missing_ok=True)
