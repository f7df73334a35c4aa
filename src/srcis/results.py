"""What `learn`, `predict` and `evaluate` return."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Alternative(NamedTuple):
    """A runner-up."""

    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    """The answer for one input. `label` is always the best guess."""

    label: str
    confidence: float
    route: Literal["fast", "slow"]
    unknown: bool
    """Its familiarity is below the setting `unknown_share`."""
    alternatives: tuple[Alternative, ...]
    input: str
    fast_label: str
    """The fast path's answer, which the slow path may have changed."""
    hard: bool
    """The switch called this a hard case, whether or not the slow path was allowed to run."""
    familiarity: float | None
    """The share of known inputs that look less like their class than this one. None until enough have been seen."""


class Confusion(NamedTuple):
    """This share of the tested examples of `label` was taken for `other`."""

    label: str
    other: str
    share: float


class Suspect(NamedTuple):
    """An example that, left out, is far likelier to be of another class."""

    input: str
    label: str
    likelier: str
    confidence: float


class Mistake(NamedTuple):
    input: str
    label: str
    answer: str
    confidence: float


class CalibrationBin(NamedTuple):
    """Answers of about the same confidence."""

    examples: int
    confidence: float
    accuracy: float


class AdapterTrial(NamedTuple):
    """The accuracy on examples that an adapter was not trained on, without it and with it."""

    accepted: bool
    examples: int
    before: float
    after: float


class Findings(NamedTuple):
    """What a lesson's own examples showed, each scored among all classes as if it had been left out."""

    examples: int = 0
    accuracy: float | None = None
    confusions: tuple[Confusion, ...] = ()
    adapter: AdapterTrial | None = None
    auditions: int = 0
    """The hard cases on which the multimodal model was tested."""
    suspects: tuple[Suspect, ...] = ()
    """The examples that look mislabelled, the worst first."""


@dataclass(frozen=True)
class Lesson:
    """What one `learn` added."""

    examples: int
    skipped: int
    """Those that the memory had learned before."""
    disputed: tuple[str, ...]
    """The skipped inputs that it has under another label. `relabel` moves them."""
    unreadable: tuple[str, ...]
    """The images that `skip_unreadable` left out."""
    new_classes: tuple[str, ...]
    extended_classes: tuple[str, ...]
    findings: Findings
    seconds: float = 0.0
    serial: int = 0
    """Of the memory's state after it, for `undo`."""


@dataclass(frozen=True)
class Relabelling:
    """What one `relabel` did."""

    moved: int
    unchanged: int
    learned: int
    unseen: tuple[str, ...]
    """The inputs that the memory has never had, and that were left out."""
    new_classes: tuple[str, ...]
    emptied_classes: tuple[str, ...]
    """They lost every example, and are gone."""
    serial: int = 0


@dataclass(frozen=True)
class LanguageLesson:
    """What one `learn` of a language model did."""

    texts: int
    steps: int
    tokens: int
    """Over all steps, with prompts and without padding."""
    loss: float
    """The mean over the batches of the last pass, before the last step on each."""
    known: int | None
    """The texts that the model now finds likelier than not. None after a single pass, which does not check."""
    seconds: float


class Likelihood(NamedTuple):
    log_probability: float
    tokens: int


@dataclass(frozen=True)
class Evaluation:
    """Scores on labelled data. Shares are from 0 to 1, and None where no input qualifies."""

    examples: int
    accuracy: float
    fast_accuracy: float
    slow_share: float
    slow_accuracy_before: float | None
    """Accuracy of the fast answer on the inputs that were escalated."""
    slow_accuracy_after: float | None
    hard_share: float
    switch_precision: float | None
    """Of the inputs that the switch called hard, the share that the fast path got wrong."""
    unknown_share: float
    ece: float
    per_class: dict[str, float]
    per_class_fast: dict[str, float]
    confusions: tuple[Confusion, ...]
    """The commonest first."""
    mistakes: tuple[Mistake, ...]
    """The most confident first."""
    calibration: tuple[CalibrationBin, ...]
    seconds: float
