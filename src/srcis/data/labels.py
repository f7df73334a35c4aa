"""Labels as typed, matched to classes."""

import difflib
import numbers
import unicodedata
from collections.abc import Iterable

from srcis.errors import DataError

MOST_CLASSES, LONGEST_LABEL = 100_000, 1000
_LONGEST_SPOKEN = 100


def clean_label(label: object, of: str) -> str:
    """One spelling for labels that look the same: composed Unicode, with single spaces."""
    if getattr(label, "ndim", None) == 0:
        label = label.item()  # type: ignore[attr-defined]
    if not isinstance(label, str | numbers.Real) or label != label:
        raise DataError(f"The label of {of} is {label!r}. Give a string or a number.")
    if isinstance(label, float) and label.is_integer():  # An array of labels easily turns 1 into 1.0.
        label = int(label)
    if len(str(label)) > LONGEST_LABEL:
        raise DataError(f"The label of {of} is longer than {LONGEST_LABEL:,} characters. Check the label column.")
    text = " ".join(unicodedata.normalize("NFC", str(label)).split())
    if not text or any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise DataError(f"The label of {of} is {label!r}. Give one that is not empty, in printable UTF-8.")
    return text


def spoken(label: str) -> str:
    """A label as a language model should read it: `maple_tree` is `maple tree`."""
    return " ".join(label.replace("_", " ").replace("-", " ").split())[:_LONGEST_SPOKEN] or label


class Vocabulary:
    """Class names in the order of their prototypes."""

    def __init__(self, names: Iterable[str], case_variants: str) -> None:
        self.names = list(names)
        self._case_variants = case_variants
        self._exact = {name: index for index, name in enumerate(self.names)}
        self._folded = {name.casefold(): index for index, name in enumerate(self.names)}

    def find(self, label: str) -> int | None:
        """The class that `label` names, in any letter case unless the cases are kept apart."""
        if label in self._exact or self._case_variants == "keep":
            return self._exact.get(label)
        return self._folded.get(label.casefold())

    def existing(self, label: str) -> str:
        if (index := self.find(label)) is not None:
            return self.names[index]
        near = difflib.get_close_matches(label, self.names, n=1)
        remedy = f"Did you mean '{near[0]}'?" if near else "`srcis info` lists the classes."
        raise DataError(f"The memory has no class '{label}'. {remedy}")

    def add(self, label: str) -> int:
        """The class that `label` names, which is made if it is new."""
        index = self.find(label)
        if index is None:
            if len(self.names) == MOST_CLASSES:
                raise DataError(f"A memory holds up to {MOST_CLASSES:,} classes. Check the label column.")
            index = self._exact[label] = self._folded[label.casefold()] = len(self.names)
            self.names.append(label)
        elif self.names[index] != label and self._case_variants == "refuse":
            # `Cat` is surely `cat`, but `A` is not `a`, and a merged class can't be split again.
            raise DataError(
                f"The labels '{label}' and '{self.names[index]}' differ only in letter case. If they are one class, "
                "spell them alike, or give `learn` `--case-variants merge`. If they are two, `--case-variants keep`."
            )
        return index
