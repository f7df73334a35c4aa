"""After solving: from the held-out answers, which steps of reasoning help, how much, and what is usual."""

import math
from collections import Counter
from statistics import fmean

import torch
from torch import Tensor

from srcis.data.images import Picture
from srcis.errors import ModelError
from srcis.learning.doubts import suspects
from srcis.learning.naming import with_names
from srcis.learning.solved import HeldOut
from srcis.learning.task import Task
from srcis.learning.weighing import Prior, weighed
from srcis.memory.evidence import COMPARABLE, Evidence, Usual
from srcis.memory.state import Memory
from srcis.models.shelf import Models
from srcis.progress import log, track
from srcis.reasoning.fast import Opinion, of_names
from srcis.reasoning.fusion import having_a_say, nearness_of_the_best, refined, together, top
from srcis.reasoning.slow import judged
from srcis.reasoning.switch import is_for_the_reasoner
from srcis.results import AdapterTrial, Confusion, Findings
from srcis.settings import NONE

_ALONE = Prior(1.0, 0.2)
# These two are slow, so they are not asked until the evidence speaks for them.
_ADAPTER, _REASONER = Prior(0.0, 0.5, bar=2.0), Prior(0.0, 0.3, bar=1.5)
_NEARNESS = 16.0  # The usual sum of its weights.
_USUAL_OF_A_CLASS = 10
_OFTEN = 0.15
_WORTH_AN_AUDITION, _ENOUGH_AUDITIONS = 0.1, 40


class Reflection:
    """Takes the held-out sample through the steps of `reasoning/path.py`, and weighs each before it is used."""

    def __init__(self, memory: Memory, task: Task, held: HeldOut, known_classes: int) -> None:
        self._memory, self._manifest, self._task, self._held = memory, memory.manifest, task, held
        self._kept = known_classes / len(memory.manifest.classes)
        """Scores change as classes come, so what was measured among far fewer counts for less."""
        slow = self._with_names(self._views())
        self._manifest.usual = self._usual(self._manifest.usual, slow)
        self.answers = slow.scores
        """(N, C) log-probabilities."""
        for index, record in enumerate(self._manifest.views):
            if record.adapts is not None:
                record.evidence, answers = self.with_adapter(
                    record.evidence, held.opinions[index], record.first_class, torch.ones_like(held.classes).bool()
                )
                self.answers = answers if "adapters" in self._manifest.settings.steps else self.answers

    def _views(self) -> Opinion:
        manifest, opinions, bare = self._manifest, self._held.opinions, range(len(self._task.encoders))
        for index in bare:
            record = manifest.views[index]
            record.evidence = self._weighed(record.evidence, [_ALONE], [opinions[index].scores])
            record.usual = self._usual(record.usual, opinions[index])
        by_evidence = manifest.settings.lead == "evidence"
        manifest.lead = min(bare, key=lambda index: manifest.views[index].evidence.loss) if by_evidence else 0
        priors = [Prior(1.1 / len(bare), 0.2, bar=0.5)] * len(bare)
        manifest.together = self._weighed(manifest.together, priors, [opinions[index].scores for index in bare])
        manifest.nearness = self._against_strangers(together(opinions, manifest.panel).scores)
        return together(opinions, manifest.panel, manifest.nearness.weights)

    def _against_strangers(self, answers: Tensor) -> Evidence:
        """An example whose own class is hidden stands in for a stranger, and should be less near than the next one."""
        held, bare = self._held, range(len(self._task.encoders))
        hidden = answers.scatter(1, held.classes[:, None], -math.inf)
        known, strange = (
            torch.stack([nearness_of_the_best(Opinion(scores, held.opinions[view].nearness)) for view in bare], 1)
            for scores in (answers, hidden)
        )
        pairs = torch.stack([known, strange.roll(1, 0)], 1)
        among = torch.full(pairs.shape[:2], answers.shape[1] > 2)  # A stranger needs a best class and a runner-up.
        priors = [Prior(_NEARNESS / len(bare), _NEARNESS / 2)] * len(bare)
        return weighed(self._manifest.nearness, priors, pairs, among, torch.zeros_like(held.classes), self._kept)

    def _with_names(self, before: Opinion) -> Opinion:
        """The last encoder that can read names does, since for texts it is the strongest."""
        manifest, encoders = self._manifest, self._task.encoders
        readers = [index for index, encoder in enumerate(encoders) if encoder.reads_names]
        if not readers:
            return before
        view = self._memory.views[readers[-1]]
        wanted = "names" in manifest.settings.steps
        view.names = with_names(view, list(manifest.classes), encoders[readers[-1]].names) if wanted else None
        if not view.names:
            manifest.names = Evidence()
            return before
        own = of_names(self._held.embedded[readers[-1]].double(), view.names)
        among = having_a_say(before.scores, view.names.meaningful)
        # The fewer the examples, the more a name tells.
        scarcity = fmean(1 / count for count in manifest.classes.values())
        priors = [Prior(0.9 - 0.4 * scarcity, 0.2), Prior(0.35 + 0.6 * scarcity, 0.2, bar=1.0)]
        manifest.names = self._weighed(manifest.names, priors, [before.scores, own.scores], among)
        if not manifest.names.helps:
            return before
        return Opinion(
            refined(before.scores, own.scores, among, manifest.names.weights), before.nearness + own.nearness
        )

    def with_adapter(
        self, evidence: Evidence, own: Opinion, first_class: int, unseen: Tensor
    ) -> tuple[Evidence, Tensor]:
        """An adapter's evidence from the (N,) examples that it has not been trained on, and the answers with it."""
        among = having_a_say(self.answers, torch.arange(self.answers.shape[1]) >= first_class) & unseen[:, None]
        evidence = self._weighed(evidence, [Prior(1.0, 0.5), _ADAPTER], [self.answers, own.scores], among)
        return evidence, refined(self.answers, own.scores, among, evidence.weights) if evidence.helps else self.answers

    def audition(self, models: Models) -> int:
        """Tests the multimodal model on some very hard cases, if those are common. Returns their number."""
        manifest, settings, held = self._manifest, self._manifest.settings, self._held
        if manifest.auditioned != settings.reasoner != NONE:
            manifest.auditioned, manifest.reasoner = settings.reasoner, Evidence()
        offered = top(self.answers, settings.top_k)
        within_reach = (offered == held.classes[:, None]).any(1)
        hard = is_for_the_reasoner(self.answers, self._memory.views, settings) & within_reach
        chosen = hard.nonzero()[: settings.auditions, 0]
        wanted = "reasoner" in settings.steps and settings.reasoner != NONE
        worth = len(chosen) and hard.sum() >= _WORTH_AN_AUDITION * len(hard)
        if not (wanted and worth and self._task.listed and manifest.reasoner.examples < _ENOUGH_AUDITIONS):
            return 0
        try:
            reasoner = models.reasoner(settings.reasoner, "The lesson is learned without it.")
        except ModelError as error:
            log.warning(str(error))
            return 0
        items = (self._task.listed[held.places[at]].item for at in chosen.tolist())
        pictures = track((item for item in items if isinstance(item, Picture)), "Asking", len(chosen))
        own, among = judged(reasoner, pictures, offered[chosen], list(manifest.classes))
        opinions = torch.stack([self.answers[chosen], own], 2)
        manifest.reasoner = weighed(
            manifest.reasoner, [Prior(1.0, 0.2), _REASONER], opinions, among, held.classes[chosen], 1.0
        )
        return len(chosen)

    def findings(self, trial: AdapterTrial | None, auditions: int) -> Findings:
        labels, classes, choices = list(self._manifest.classes), self._held.classes, self.answers.argmax(1)
        if not len(classes) or len(labels) < 2:
            return Findings()
        tested = Counter(classes.tolist())
        pairs = Counter(pair for pair in zip(classes.tolist(), choices.tolist(), strict=True) if pair[0] != pair[1])
        confusions = sorted(
            (Confusion(labels[own], labels[other], n / tested[own]) for (own, other), n in pairs.items() if n > 1),
            key=lambda confusion: -confusion.share,
        )
        often = tuple(confusion for confusion in confusions if confusion.share >= _OFTEN)
        looked = self._held.looked_at
        assert looked
        doubted = suspects(
            together(looked.opinions, self._manifest.panel).scores, looked.classes, looked.inputs, labels
        )
        return Findings(len(classes), 1 - pairs.total() / len(classes), often, trial, auditions, doubted)

    def _weighed(
        self, evidence: Evidence, priors: list[Prior], opinions: list[Tensor], among: Tensor | None = None
    ) -> Evidence:
        among = torch.ones_like(opinions[0]).bool() if among is None else among
        return weighed(evidence, priors, torch.stack(opinions, 2), among, self._held.classes, self._kept)

    def _usual(self, usual: Usual, opinion: Opinion) -> Usual:
        """A few of each class, so that the stored values span many classes."""
        classes = self._held.classes
        few = (classes[:, None] == classes).tril().sum(1) <= max(_USUAL_OF_A_CLASS, 100 // len(self._manifest.classes))
        kept = self._kept**2 if self._kept >= COMPARABLE else 0
        return usual.after(nearness_of_the_best(opinion)[few].tolist(), kept)
