"""Reads a memory on disk: always one whole state, or a message that names the damage."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from srcis.errors import OtherKindError, StoreError
from srcis.memory import remote
from srcis.memory.directory import (
    HASHED,
    LOCK,
    MANIFEST,
    PENDING,
    DamageError,
    Directory,
    is_sealed,
)
from srcis.memory.manifest import FORMAT_VERSION, BaseManifest
from srcis.paths import user_path

_CLUTTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_COMMANDS = {"classifier": "`srcis learn` and `predict`", "language model": "`srcis lm learn` and `lm ask`"}


class Reader[M: BaseManifest]:
    def __init__(self, path: str | os.PathLike[str], kind: type[M]) -> None:
        self._address, self._kind = os.fspath(path), kind
        if not self._address:
            raise StoreError("The memory's path is empty. Name a directory.")
        self._remote = self._address.startswith(remote.PREFIX)
        self.path = remote.downloaded(self._address) if self._remote else user_path(path).absolute()
        self._files = Directory(self.path, has_links=self._remote)

    def stamp(self) -> bytes | None:
        """Differs after every commit, and is quick to get. None where a memory could be started."""
        with self._explained():
            if not self.path.exists():
                return None
            if not os.path.lexists(self.path / MANIFEST) and self._is_vacant():
                return None
            return self._files.read(MANIFEST)

    def manifest(self) -> M | None:
        """None where a memory could be started: a new or empty directory."""
        with self._explained():
            return None if (content := self.stamp()) is None else self._parsed(content, MANIFEST)

    def existing_manifest(self) -> M:
        if manifest := self.manifest():
            return manifest
        command = self._kind.model_fields["settings"].annotation.command  # type: ignore[union-attr]
        raise StoreError(f"There is no memory at {self.path}. Check the path, or start one with `{command}`.")

    def _parsed(self, content: bytes, name: str) -> M:
        try:
            fields = json.loads(content)
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise StoreError(
                    f"{self.path / name} is in format {version}, and this srcis reads up to {FORMAT_VERSION}. "
                    "Upgrade srcis."
                )
            if not is_sealed(fields):
                raise DamageError(f"{self.path / name} is damaged or was edited: its checksum is wrong.")
            if (kind := fields["kind"]) != self._kind.model_fields["kind"].default and kind in _COMMANDS:
                raise OtherKindError(f"{self.path} is the memory of a {kind}. Use {_COMMANDS[kind]}.")
            if not fields["history"]:
                raise ValueError("it has no history")
            return self._kind.model_validate(fields)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamageError(f"{self.path / name} is damaged, or was not written by srcis.") from error

    def _is_vacant(self) -> bool:
        names = self._files.names()
        # A first commit that was cut short leaves its pending manifest. Without one, these are of a whole memory.
        if MANIFEST in names or (any(map(HASHED.fullmatch, names)) and PENDING not in names):
            return False
        if {name for name in names if not name.startswith(PENDING) and not HASHED.fullmatch(name)} - {LOCK, *_CLUTTER}:
            raise StoreError(
                f"{self.path} is not a memory: it has other files and no {MANIFEST}. "
                "Name a memory, or a new or empty directory. The memory comes first, before the data."
            )
        return True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except NotADirectoryError as error:
            raise StoreError(f"{self.path} is a file, and a memory is a directory. Name another path.") from error
        except OSError as error:
            raise StoreError(f"Can't read {error.filename}: {error.strerror}. Check its permissions.") from error
        except DamageError as error:
            remedy = "No other state of the memory is whole, so restore it from a backup."
            if good := self._last_good():
                remedy = f"`srcis repair {self._address}` goes to the last good state: {good.history[-1]}."
            raise StoreError(f"{error} {remedy}") from error

    def read[T](self, build: Callable[[M, Callable[[str], bytes]], T]) -> T:
        """`build` on one whole state: its manifest, and a function that reads a part."""
        while True:
            manifest = self.existing_manifest()
            with self._explained():
                try:
                    return build(manifest, lambda part, files=manifest.files: self._files.read(files[part]))  # type: ignore[misc]
                except OSError, DamageError:
                    if self.manifest() == manifest:  # Otherwise a writer replaced this state meanwhile.
                        raise
                except (ValueError, KeyError, TypeError) as error:
                    raise StoreError(
                        f"{self.path / MANIFEST} does not fit its tensors: {error}. It was not written by srcis."
                    ) from error

    def checked(self) -> tuple[M, int]:
        """The current state, once all its files are found whole, and the bytes on disk with the state before."""

        def measured(manifest: M, _: object) -> tuple[M, int]:
            self._check(manifest)
            size = 0
            for name in (MANIFEST, *filter(HASHED.fullmatch, self._files.names())):
                with suppress(DamageError):
                    size += self._files.size(name)
            return manifest, size

        return self.read(measured)

    def _check(self, manifest: M) -> None:
        for name in manifest.files.values():
            self._files.check(name)

    def earlier(self, manifest: M) -> M | None:
        """The state that `undo` would go to."""
        with suppress(DamageError):
            return self._state(manifest.previous) if manifest.previous else None
        return None

    def _state(self, name: str) -> M:
        return self._parsed(self._files.read(name), name)

    def _last_good(self) -> M | None:
        states = []
        for name in (name for name in self._files.names() if HASHED.fullmatch(name) and name.endswith(".json")):
            with suppress(DamageError, OSError):
                self._check(state := self._state(name))
                states.append(state)
        return max(states, key=lambda state: state.serial, default=None)
