"""One lesson: a pass over all its texts, and further ones over those that are not yet known."""

import math
from collections import Counter
from statistics import fmean
from typing import NamedTuple

from srcis.aat.objective import Objective
from srcis.data.streams import batched
from srcis.data.texts import Text
from srcis.lm.pupil import AT_ONCE, Pupil, check_sane
from srcis.progress import track
from srcis.settings import LanguageSettings
from srcis.team import Team

_LOSS_SLACK = 5


class Outcome(NamedTuple):
    steps: int
    tokens: int
    loss: float
    known: int | None


def teach(pupil: Pupil, objective: Objective, texts: list[Text], settings: LanguageSettings, team: Team) -> Outcome:
    """Training on a text that is known already would only push older ones out."""
    openings: list[tuple[int, ...]] = []
    for some in batched(texts, AT_ONCE):  # Whatever can be refused is refused before the long work.
        objective.check(some)
        openings += [ids[: 1 + weights.count(0)] for ids, weights in pupil.tokens(some, end=True)]
    # Texts with one prompt, or without any and with one first token, have to share the probability.
    sharing = Counter(opening for opening, _ in set(zip(openings, (text.whole for text in texts), strict=True)))
    enough = [-math.log(2 * sharing[opening]) for opening in openings]

    def last_loss() -> float:
        (last,) = pupil.likelihoods(texts[-1:], end=True)
        return -last.log_probability / max(last.tokens, 1)

    at_first, steps, tokens = last_loss(), 0, 0
    due, known = texts, None
    for epoch in range(settings.epochs):
        batches, losses = list(batched(due, settings.batch_size)), []
        for batch in track(batches, f"Learning, pass {epoch + 1}", len(batches), "batches"):
            taken = list(pupil.steps(objective.steps(batch, again=epoch > 0), settings.learning_rate, team))
            steps, tokens = steps + len(taken), tokens + sum(size for _, size in taken)
            losses.append(taken[-1][0])
        if settings.epochs > 1:
            scored = team.mapped(texts, lambda some: pupil.likelihoods(list(some), end=True), lambda text: text.name)
            checked = zip(track(scored, "Checking", len(texts), "texts"), enough, strict=True)
            due = [text for (text, (score, _)), least in checked if score < least]
            known = len(texts) - len(due)
        if not due:
            break
    check_sane(last_loss() < 2 * at_first + _LOSS_SLACK)
    return Outcome(steps, tokens, fmean(losses), known)
