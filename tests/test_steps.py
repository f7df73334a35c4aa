"""The default recipe's reasoning: which view answers first, and which slow steps are taken."""

import json

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from tiny import COLOURS, swatch, swatches

from srcis import Models
from srcis.bench.run import benchmark
from srcis.models.reasoner import Reasoner

FIRST, SECOND = list(COLOURS)[:3], list(COLOURS)[3:]


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    """Encoders that each see only some colour channels."""
    blind_to = {"red": (1, 2), "green and blue": (0,)}
    return {sees: tiny.save_vit(tmp_path_factory.mktemp("eye"), blind_to=rest) for sees, rest in blind_to.items()}


def test_evidence_picks_the_view_that_answers_first_and_may_pick_again(new, eyes):
    settings = {"backbone": eyes["green and blue"], "other_backbones": [eyes["red"]]}
    for name, lead in (("free", "evidence"), ("named", None)):
        new(name, **settings, lead=lead).learn(*swatches(["red", "black"], each=12))
    assert new("free", **settings).info()["steps"]["first"] == str(eyes["red"])
    assert new("named", **settings).info()["steps"]["first"] == str(eyes["green and blue"])
    new("free", **settings).learn(*swatches(["green", "blue", "white"], each=30))
    assert new("free", **settings).info()["steps"]["first"] == str(eyes["green and blue"])


def test_effort_trades_speed_for_accuracy(new, eyes):
    settings = {"backbone": eyes["red"], "other_backbones": [eyes["green and blue"]], "steps": "views"}
    for colours in (FIRST, SECOND):
        new(**settings).learn(*swatches(colours, each=20))
    images, labels = swatches(COLOURS, seed=1)
    none, usual, full = (new(**settings, effort=effort).evaluate(images, labels) for effort in (0, None, 1))
    assert (none.slow_share, full.slow_share) == (0, 1)
    assert none.accuracy == usual.fast_accuracy < 0.6 and usual.accuracy > 0.9
    fast, slow = (new(**settings).predict(images, fast=fast) for fast in (True, False))
    assert [p.route == "slow" for p in slow] == [p.confidence < 0.8 or p.familiarity < 0.2 for p in fast]


def test_a_view_that_does_not_help_is_not_even_loaded(new, eyes, tmp_path):
    new(other_backbones=[eyes["red"]], steps="views").learn(*swatches(["green", "blue", "black"], each=30, spread=70))
    result = new(other_backbones=[tmp_path / "absent"]).evaluate(*swatches(["green", "blue"], seed=1, spread=90))
    assert result.hard_share > 0 == result.slow_share


def test_confidence_is_calibrated_out_of_sample(new):
    """With meaningless labels the prototypes fit their own examples, and nothing else."""
    noise, labels = list(np.random.default_rng(0).integers(0, 256, (240, 32, 32, 3), np.uint8)), list("abcdef") * 20
    lesson = new(steps="views").learn(noise[:120], labels)
    assert new().evaluate(noise[:120], labels).accuracy > 0.6
    assert lesson.findings.accuracy < 0.3 > np.mean([p.confidence for p in new().predict(noise[120:])])


@pytest.mark.parametrize("lessons", [1, 6])
def test_wrong_labels_cost_as_much_confidence_as_their_share(new, lessons):
    """They can't be told from inputs that look like another class."""
    for seed in range(lessons):
        images, labels = swatches(COLOURS, each=60 // lessons, seed=seed, spread=15)
        labels[::10] = np.roll(labels[::10], 6 // lessons).tolist()
        new(steps="views").learn(images, labels)
    answers = new().predict(swatches(COLOURS, each=20, seed=9, spread=15)[0])
    assert np.mean([p.confidence for p in answers]) == pytest.approx(0.9, abs=0.03)


def test_a_lesson_of_one_wrong_label_leaves_the_other_answers_sure(new):
    new(steps="views").learn(*swatches(COLOURS, each=50, spread=15))
    new().learn([swatch("red", 777, 15)], ["green"])
    answers = new().predict(swatches(COLOURS, seed=9, spread=15)[0])
    assert np.mean([p.confidence for p in answers]) > 0.97


def test_the_view_that_tells_strangers_counts_most_towards_familiarity(new, eyes):
    settings = {"backbone": eyes["red"], "other_backbones": [eyes["green and blue"]], "steps": "views", "effort": 1}
    new(**settings).learn(*swatches(["green", "blue", "black", "red"], each=30, spread=10))
    red, others = json.loads((new(**settings).path / "memory.json").read_bytes())["nearness"]["weights"]
    known, strange = (new(**settings).predict(swatches([c], seed=1, spread=10)[0]) for c in ("green", "white"))
    assert others > red and max(p.familiarity for p in strange) < min(p.familiarity for p in known)


def test_copies_of_a_photo_do_not_vouch_for_each_other(new):
    noise, labels = list(np.random.default_rng(0).integers(0, 256, (36, 32, 32, 3), np.uint8)), list("abcdef") * 6
    assert new(steps="views").learn(noise * 4, labels * 4).findings.accuracy < 0.4


def test_lone_examples_neither_swallow_a_class_nor_make_it_unknown(new):
    new(steps="views").learn(*swatches(["red", "green"], each=30, spread=10))
    colours = np.random.default_rng(0).integers(0, 256, (40, 3))
    new().learn([swatch(tuple(colour), spread=0) for colour in colours], range(40))
    result = new().evaluate(*swatches(["red", "green"], each=30, seed=1, spread=10))
    assert result.accuracy > 0.8 and result.unknown_share < 0.1


def test_one_class_knows_its_own(new):
    new().learn(*swatches(["red"], each=60, spread=10))
    assert new().evaluate(*swatches(["red"], each=60, seed=1, spread=10)).unknown_share < 0.07
    assert new().predict(swatch("blue")).unknown


class Judge(Models):
    """Its multimodal model knows the `truth` about each picture, or else always gives the last option."""

    def __init__(self, truth=None):
        super().__init__()
        self.truth, self.asked = truth, 0

    def reasoner(self, name, remedy):
        return self

    def weigh(self, picture, options):
        self.asked += 1
        choice = self.truth[picture.open().tobytes()] if self.truth else options[-1]
        return torch.tensor([3.0 * (option == choice) for option in options]).double().log_softmax(0)


@pytest.mark.parametrize("knows", [True, False])
def test_the_multimodal_model_is_asked_only_once_it_has_helped(new, knows):
    lessons = [swatches(COLOURS, each=12, seed=seed, spread=110) for seed in range(9)]
    truth = {image.tobytes(): label for lesson in lessons for image, label in zip(*lesson, strict=True)}
    judge = Judge(truth if knows else None)
    auditions = [new(models=judge).learn(*lesson).findings.auditions for lesson in lessons[1:]]
    assert (auditions[0], auditions[-1]) == (6, 0) and judge.asked == sum(auditions)
    result = new(models=judge).evaluate(*lessons[0])
    assert new().info()["steps"]["reasoner"] == knows == (judge.asked > sum(auditions))
    assert (result.accuracy > result.fast_accuracy + 0.1) if knows else (result.slow_share == 0)
    other = new(models=judge, reasoner="another/model")
    assert other.evaluate(*lessons[0]).slow_share == 0
    assert other.learn(*lessons[0]).findings.auditions == 6


def test_a_lesson_is_not_lost_for_want_of_the_multimodal_model(new, tmp_path, caplog):
    assert new(reasoner=tmp_path / "absent").learn(*swatches(COLOURS, spread=110)).examples == 48
    assert "learned without it" in caplog.text


def test_a_label_that_is_a_control_token_stays_text(new, monkeypatch):
    offered, weigh = set(), Reasoner.weigh
    monkeypatch.setattr(Reasoner, "weigh", lambda self, *both: offered.update(both[1]) or weigh(self, *both))
    images, labels = swatches(["red", "black"], each=20, spread=200)
    assert new().learn(images, ["<image>" if label == "red" else "</s>" for label in labels]).findings.auditions
    assert offered == {"<image>", "</s>"}


def tints(labels, seed):
    """`odd` and `even` are alternate sixths of a colour wheel, which no straight border parts."""
    random, images = np.random.default_rng(seed), []
    for label in labels:
        angle = (2 * random.integers(3) + (label == "odd") + random.uniform(0.15, 0.85)) * np.pi / 3
        colour = 128 + 100 * np.cos(angle), 128 + 100 * np.sin(angle), random.uniform(0, 255)
        images.append(swatch(label if label in COLOURS else colour, int(random.integers(1e9)), spread=2))
    return images, labels


@pytest.fixture
def patient(monkeypatch):
    """A random encoder needs more steps than a pretrained one."""
    monkeypatch.setattr("srcis.learning.adaptation._STEPS", 400)


def test_an_adapter_is_kept_on_evidence_and_spoils_no_earlier_class(new, patient):
    steps = "views,adapters"
    assert new(steps=steps).learn(*tints(["black", "white"] * 60, 0)).findings.adapter is None
    trial = new().learn(*tints(["odd", "even"] * 150, 1)).findings.adapter
    assert trial.accepted and trial.after > trial.before
    new().learn(*tints(["blue"] * 10, 2))
    test = tints(["odd", "even"] * 150 + ["black", "white", "blue"] * 20, 3)
    with_it, without = new().evaluate(*test), new(steps="views").evaluate(*test)
    assert with_it.accuracy > without.accuracy + 0.03
    assert all(with_it.per_class[label] >= without.per_class[label] for label in ("black", "white"))


def test_a_useless_adapter_is_dropped_and_not_tried_again_at_once(srcis, vit, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (240, 32, 32, 3), np.uint8)
    for index, pixels in enumerate(noise):
        folder = tmp_path / ("first" if index < 130 else "second") / f"{index < 130}-{index % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    first = srcis("learn", "shop", "first", "--backbone", vit, "--reasoner", "none").out
    assert "Tested 130 of them" in first and "Often mistaken: True-" in first and "so it was dropped" in first
    assert "adapter" not in srcis("learn", "shop", "second").out
    assert json.loads(srcis("info", "shop", "--json").out)["adapters"]["long_term"] == 0


def test_the_benchmark_counts_accepted_and_harmful_adapters(vit, tmp_path, patient):
    for seed, split in enumerate(["train", "test"], 1):
        for index, (image, label) in enumerate(zip(*tints(["odd", "even"] * 150, seed), strict=True)):
            (tmp_path / "data" / split / label).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "data" / split / label / f"{index}.png")
    options = {"backbone": vit, "reasoner": "none", "work": tmp_path / "work"}
    (trial,) = benchmark(tmp_path / "data", methods=["default"], **options)["methods"][0]["trials"]
    assert (trial["accepted_adapters"], trial["harmful_adapters"]) == (1, 0)
    assert trial["adapter_gains"] == [pytest.approx(trial["final_accuracy"] - trial["final_fast_accuracy"])]


def test_an_adapter_follows_its_classes_and_goes_with_any_that_trained_it(new, patient, snapshot):
    new(steps="views,adapters").learn(*tints(["black", "white"] * 60, 0))
    new().learn(*tints(["odd", "even"] * 150, 1))
    new().learn(*tints(["blue", "red"] * 5, 2))
    test = tints(["odd", "even"] * 150, 3)
    for change in (
        lambda: new().forget("black"),
        lambda: new().forget("red"),
        lambda: new().relabel(*tints(["odd"], 1)),
    ):
        change()
        assert new().evaluate(*test).accuracy > new(steps="views").evaluate(*test).accuracy + 0.03
    new().relabel(tints(["odd"], 1)[0], ["blue"])
    assert new().info()["adapters"]["long_term"] == 1
    new().forget("blue")
    assert b"q_proj.a" not in b"".join(snapshot(new().path).values())
    assert new().evaluate(*test).accuracy > 0.5
