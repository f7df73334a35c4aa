"""Changes a memory on disk.

`memory.json` names the files of the current state. A commit writes the new files, then renames a new `memory.json`
over the old, so a reader or a crash finds one state or the other. Each manifest is also kept under its hash: the
current one as a spare, and the one before for `undo`.

A memory may also publish files under the names that other libraries look for. They are written with the rest,
and renamed into place just after `memory.json`.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from srcis.errors import NothingToUndoError, StoreError
from srcis.memory.directory import (
    LOCK,
    MANIFEST,
    DamageError,
    name_of,
    sealed,
)
from srcis.memory.manifest import BaseManifest, Change
from srcis.memory.reader import Reader
from srcis.progress import log

_CHANGES_KEPT = 100


class Store[M: BaseManifest](Reader[M]):
    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes this the only writer. If a first `learn` fails, the directories made for it are removed."""
        self.manifest()
        with self._locked():
            self._sweep()
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        if self._remote:
            raise StoreError(f"{self._address} can't be changed. Get a copy with `hf download`, and name its folder.")
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.warning(f"Waiting for another process that is writing to {self.path}.")
                while not lock.is_locked:
                    with suppress(FileNotFoundError):  # The other may fail, and take its new directory away.
                        self.path.mkdir(parents=True, exist_ok=True)
                        lock.acquire()
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            yield
        finally:
            if not (self.path / MANIFEST).exists():
                with suppress(OSError):
                    (self.path / LOCK).unlink()
                    for folder in made:
                        folder.rmdir()
            lock.release()

    def commit(
        self,
        manifest: M,
        parts: Mapping[str, bytes],
        change: Change,
        *,
        undoable: bool,
        publish: Callable[[M], Mapping[str, bytes]] = lambda _: {},
    ) -> None:
        """Replaces the stored state, and fills in `manifest.files`. Call it while `writing`."""
        before = self.manifest()
        with ThreadPoolExecutor() as pool:
            manifest.files = dict(zip(parts, pool.map(name_of, parts.values()), strict=True))
        there = set(before.files.values() if before else ())
        new = {name: parts[part] for part, name in manifest.files.items() if name not in there}
        self._switch(manifest, change, before, new, publish(manifest), undoable=undoable)

    def undo(self, serial: int | None) -> Change:
        """Goes back to the state before, and returns the change that this takes back."""
        self.existing_manifest()
        with self.writing():
            current = self.existing_manifest()
            last = current.history[-1]
            if serial not in (None, current.serial):
                raise NothingToUndoError(f"Nothing was taken back, because another change came since: {last}.")
            if not current.previous:
                reason = "what is forgotten is gone" if last.action == "forget" else "no earlier state is kept"
                raise NothingToUndoError(f"There is nothing to undo in {self.path}: {reason}.")
            try:
                earlier = self._state(current.previous)
                self._check(earlier)
            except (DamageError, OSError) as error:
                raise StoreError(f"The state before can't be had: {error} The memory stays as it is.") from error
            earlier.history = current.history
            self._switch(earlier, Change(action="undo"), current, {}, {}, undoable=True)
        return last

    def repair(self) -> str:
        """Goes to the newest state whose files are all whole, and says what it did."""
        try:
            self.checked()
        except StoreError as error:
            if not isinstance(error.__cause__, DamageError) or not self._last_good():
                raise
            return self._go_back()
        with self.writing():
            current = self.existing_manifest()
            try:
                if current.previous:
                    self._check(self._state(current.previous))
            except DamageError as error:
                self.drop_earlier(current, Change(action="repair"))
                return f"{error} Only `undo` needed it, so the last change can no longer be taken back."
        return "Every file is whole."

    def _go_back(self) -> str:
        with self._locked():
            good = self._last_good()
            assert good
            outcome = f"The memory is as it was after: {good.history[-1]}."
            try:
                damaged = self._parsed(self._files.read(MANIFEST), MANIFEST)
            except DamageError:
                self._write(_content(good), {}, {})
            else:  # What is left of that state stays until the next change, in case its lost file turns up.
                good.history = damaged.history
                self._switch(good, Change(action="repair"), damaged, {}, {}, undoable=True)
        return outcome

    def drop_earlier(self, current: M, change: Change) -> None:
        """Commits the current state again, without the one before. Call it while `writing`."""
        self._switch(current, change, None, {}, {}, undoable=False)

    def _switch(
        self,
        manifest: M,
        change: Change,
        before: M | None,
        new: Mapping[str, bytes],
        published: Mapping[str, bytes],
        *,
        undoable: bool,
    ) -> None:
        new, manifest.previous = dict(new), None
        manifest.serial = 1 + max(manifest.serial, before.serial if before else 0)
        manifest.history = [*manifest.history, change][-_CHANGES_KEPT:]
        if before and undoable:
            manifest.previous = name_of(earlier := _content(before), ".json")
            new[manifest.previous] = earlier
        content = _content(manifest)
        self._kind.model_validate(manifest.model_dump(mode="json"))  # What can't be opened must never be committed.
        self._write(content, new, published)

    def _write(self, content: bytes, new: Mapping[str, bytes], published: Mapping[str, bytes]) -> None:
        new = {**new, name_of(content, ".json"): content}
        try:
            self._files.prepare(MANIFEST, content)
            for name, data in (new | dict(published)).items():
                self._files.prepare(name, data)
            for name in new:
                self._files.place(name)
            self._files.flush()
            self._files.place(MANIFEST)
            self._files.flush()
        except OSError as error:
            raise self._unwritable(error) from error
        finally:
            self._sweep(content, published)

    def _sweep(self, committed: bytes | None = None, published: Iterable[str] = ()) -> None:
        """Publishes if the commit went through, and deletes the files that the state on disk does not need."""
        try:
            stamp, current = self.stamp(), self.manifest()
            for name in published if stamp == committed else ():
                self._files.place(name)
            wanted = set()
            if stamp and current:
                earlier = self.earlier(current)
                spare = name_of(sealed(_fields(stamp)), ".json")
                wanted = {spare, current.previous or "", *current.files.values(), *(earlier or current).files.values()}
            self._files.sweep(wanted)
        except (OSError, StoreError) as error:
            log.warning(f"Files of an earlier state may still be in {self.path}: {error}. Run `srcis repair`.")

    def _unwritable(self, error: OSError) -> StoreError:
        return StoreError(
            f"Can't write to {self.path}: {error.strerror}. Check the free space and the permissions, then run again."
        )


def _fields(content: bytes) -> dict[str, Any]:
    return {name: value for name, value in json.loads(content).items() if name != "checksum"}


def _content(manifest: BaseManifest) -> bytes:
    return sealed(manifest.model_dump(mode="json"))
