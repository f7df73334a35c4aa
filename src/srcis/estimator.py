"""A classifier of images or texts for scikit-learn."""

import shutil
import tempfile
import weakref
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d

from srcis.classifier import Classifier
from srcis.data.labels import clean_label
from srcis.errors import DataError, StoreError
from srcis.models.shelf import Models

_shared_models = cache(Models)


class SrcisClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`X` is a sequence of images or of texts, as for `Classifier.learn`. `settings` has any other settings.

    The memory lies in a temporary folder until `save` copies it, so clones never share one.
    """

    def __init__(
        self,
        backbone: str | None = None,
        effort: float | None = None,
        shrinkage: float | None = None,
        fast: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.backbone, self.effort, self.shrinkage = backbone, effort, shrinkage
        self.fast, self.settings = fast, settings

    def fit(self, X: Any, y: Any) -> Self:
        """Starts a new memory."""
        for name in ("classes_", "classifier_"):
            self.__dict__.pop(name, None)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """New classes may come at any time, so `classes` is optional. One without examples gets probability 0."""
        y = column_or_1d(y)
        known = unique_labels(y, *(own for own in (classes, getattr(self, "classes_", None)) if own is not None))
        if len(set(map(_label, known))) < len(known):
            raise DataError("Some labels differ only in their spacing or their Unicode form. Spell them the same.")
        classifier = getattr(self, "classifier_", None) or self._opened({})
        classifier.learn(_inputs(X), y.tolist())
        self.classifier_, self.classes_ = classifier, known
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, C), in the order of `classes_`."""
        check_is_fitted(self)
        own = self.classifier_.probabilities(_inputs(X), fast=self.fast)
        places = {_label(label): place for place, label in enumerate(self.classes_)}
        probabilities = np.zeros((len(own), len(places)))
        probabilities[:, [places[label] for label in self.classifier_.classes]] = own
        return probabilities

    def predict(self, X: Any) -> Any:
        choices = self.predict_proba(X).argmax(1)
        return self.classes_[choices]

    def save(self, memory: str | Path) -> None:
        """Copies the memory to a new directory, for `Classifier` and the command."""
        check_is_fitted(self)
        if Path(memory).exists():
            raise StoreError(f"{memory} exists. Name a new directory.")
        shutil.copytree(self.classifier_.path, memory)

    def _opened(self, files: dict[str, bytes]) -> Classifier:
        folder = Path(tempfile.mkdtemp(prefix="srcis-"))
        for name, content in files.items():
            (folder / name).write_bytes(content)
        named = {"backbone": self.backbone, "effort": self.effort, "shrinkage": self.shrinkage}
        settings = {
            "case_variants": "keep",
            **(self.settings or {}),
            **{k: v for k, v in named.items() if v is not None},
        }
        classifier = Classifier(folder, models=_shared_models(), **settings)
        weakref.finalize(classifier, shutil.rmtree, folder, ignore_errors=True)
        return classifier

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if classifier := state.get("classifier_"):
            state["classifier_"] = {file.name: file.read_bytes() for file in classifier.path.iterdir()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "classifier_" in state:
            self.classifier_ = self._opened(state["classifier_"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string, tags.input_tags.three_d_array = False, True, True
        return tags


def _label(label: object) -> str:
    return clean_label(label, "an example")


def _inputs(X: Any) -> list[Any]:
    if isinstance(X, str | Path):
        raise DataError("X is a single input. Give a sequence of images or of texts.")
    if getattr(X, "ndim", None) == 2:
        if X.shape[1] != 1:
            raise DataError(f"X has {X.shape[1]} columns. Give one of texts or of paths, or images as (N, H, W[, C]).")
        X = np.asarray(X)[:, 0]
    return [str(own) if isinstance(own, np.str_) else own for own in X]
