"""A classifier that keeps learning new classes without keeping the data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from srcis.classifier import Classifier
    from srcis.errors import SrcisError, UnreadableError
    from srcis.lm import LanguageModel
    from srcis.models.shelf import Models
    from srcis.results import Alternative, Evaluation, Lesson, Prediction, Relabelling
    from srcis.settings import Settings

__all__ = [
    "Alternative",
    "Classifier",
    "Evaluation",
    "LanguageModel",
    "Lesson",
    "Models",
    "Prediction",
    "Relabelling",
    "Settings",
    "SrcisError",
    "UnreadableError",
]

_HOMES = {
    "Classifier": "classifier",
    "LanguageModel": "lm",
    "Models": "models.shelf",
    "Settings": "settings",
    "SrcisError": "errors",
    "UnreadableError": "errors",
}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that `info` and `--help` start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'srcis' has no attribute '{name}'")
    return getattr(import_module(f"srcis.{_HOMES.get(name, 'results')}"), name)
