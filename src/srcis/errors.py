"""Faults that the user can mend. Each message says what is wrong, where, and what to do."""

from collections.abc import Sequence


class SrcisError(Exception):
    """Base of every error that the command reports with exit status 2."""

    known_to_all = False
    """Every process of a distributed job is raising it."""


class DataError(SrcisError):
    """A folder, table, image or label can't be used."""

    input = ""
    """The image that can't be read, if that is the fault."""


class UnreadableError(DataError):
    """Some images can't be read. After `predict`, `results` has each input's `Prediction`, or else its error."""

    results: Sequence[object] = ()


class SettingsError(SrcisError):
    """A setting is unknown, out of range, or at odds with the memory."""


class StoreError(SrcisError):
    """A memory can't be opened or written."""


class NothingToUndoError(StoreError):
    """No earlier state is kept, or the change to take back is no longer the last."""


class OtherKindError(StoreError):
    """A classifier's memory was opened as a language model's, or the reverse."""


class ModelError(SrcisError):
    """A model can't be downloaded or loaded."""


def missing_extra(feature: str, extra: str) -> SettingsError:
    return SettingsError(f"{feature} needs the extra '{extra}'. Run `pip install '.[{extra}]'` in the srcis folder.")


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few names and a count of the rest, for a message."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
