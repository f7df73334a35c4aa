"""Renaming, merging, forgetting, relabelling and undoing, against memories that were taught right from the start."""

import io
import json
from unittest import mock

import numpy as np
import pytest
from tiny import COLOURS, TOPICS, class_folders, remarks, swatch, swatches

from srcis import Classifier, Models, SrcisError
from srcis.memory.evidence import Evidence

PROBES = swatches(COLOURS, seed=9, spread=45)[0]


def logits(classifier, probes=PROBES):
    """By label, and without what held-out examples gave the view: its weight, and the share of wrong labels."""
    with mock.patch.object(Evidence, "chance", 0):
        own = np.log(classifier.probabilities(probes, fast=True))[:, np.argsort(list(classifier.classes))]
    own -= own.mean(1, keepdims=True)
    return own / own.std()


def assert_alike(one, other, tolerance, probes=PROBES):
    assert one.classes == other.classes
    assert np.sqrt(np.mean((logits(one, probes) - logits(other, probes)) ** 2)) < tolerance


@pytest.fixture
def shop(new):
    new().learn(*swatches(list(COLOURS)[:3]))
    new().learn(*swatches(list(COLOURS)[3:]))
    return new()


def test_a_renamed_class_answers_as_before(shop):
    before = shop.predict(PROBES)
    shop.rename("RED", "Rot")
    after = shop.predict(PROBES)
    assert [p.label.replace("red", "Rot") for p in before] == [p.label for p in after]
    assert [p.confidence for p in before] == pytest.approx([p.confidence for p in after], abs=1e-3)
    shop.rename("Rot", "rot")
    assert shop.learn(swatches(["red"])[0], ["rot"] * 8).skipped == 8


@pytest.mark.parametrize(("old", "into"), [("red", "white"), ("white", "red")])
def test_a_merge_equals_one_class_from_the_start(new, shop, old, into):
    with pytest.raises(SrcisError, match="is a class already"):
        shop.rename(old, into)
    shop.rename(old, into, merge=True)
    images, labels = swatches(COLOURS)
    new("one").learn(images, [into if label == old else label for label in labels])
    assert_alike(shop, new("one"), 1e-3)


@pytest.mark.parametrize("label", ["red", "yellow"])
def test_a_forgotten_class_leaves_nearly_a_memory_that_never_saw_it(new, shop, snapshot, label):
    shop.rename(label, "secret name")
    shop.forget("secret name")
    new("never").learn(*swatches(COLOURS.keys() - {label}))
    assert_alike(shop, new("never"), 0.25)  # Its scatter about its own mean stays, and here that is a sixth of all.
    others = swatches(COLOURS.keys() - {label}, seed=3)[0]
    assert [p.label for p in shop.predict(others)] == [p.label for p in new("never").predict(others)]
    content = b"".join(snapshot(shop.path).values())
    assert b"secret" not in content and f'"{label}"'.encode() not in content
    assert shop.info()["bytes"] == pytest.approx(new("never").info()["bytes"], rel=0.1)
    with pytest.raises(SrcisError, match="what is forgotten is gone"):
        shop.undo()
    assert shop.learn(*swatches([label])).examples == 8


def test_forgetting_is_exact_where_no_other_class_has_scatter(new):
    for name in ("memory", "never"):
        new(name).learn(*swatches(["red", "green", "blue"], each=1))
    new().learn(*swatches(["white"]))
    new().forget("white")
    assert_alike(new(), new("never"), 1e-3)


def test_a_class_that_was_undone_is_forgotten_exactly(shop, snapshot):
    before = shop.predict(PROBES)
    shop.learn(PROBES, ["secret"] * len(PROBES))
    shop.undo()
    shop.forget("secret")
    assert shop.predict(PROBES) == before and b"secret" not in b"".join(snapshot(shop.path).values())


def test_the_paper_recipe_forgets_descriptions_and_adapters(new, snapshot):
    memory = new(recipe="paper", generator="none", lora_rank=2, descriptions=1)
    memory.learn(*swatches(["red", "green", "blue", "yellow"]))
    memory.rename("yellow", "green", merge=True)
    memory.forget("red")
    info = memory.info()
    assert (info["adapters"]["short_term"], info["adapters"]["long_term"]) == (0, 0)
    assert {label: len(texts) for label, texts in info["scenarios"].items()} == {"green": 2, "blue": 1}
    assert b"q_proj.a" not in b"".join(snapshot(memory.path).values())
    assert [p.label for p in memory.predict([swatch("green"), swatch("blue")], fast=True)] == ["green", "blue"]
    with pytest.raises(SrcisError, match="can't unlearn"):
        memory.relabel(*swatches(["blue"]))


def test_a_forgotten_class_leaves_the_buffer(tmp_path, bert, models):
    settings = {"recipe": "paper", "lora_rank": 2, "find": "numbers", "buffer_size": 99}
    desk = Classifier(tmp_path, backbone=bert, models=models, **settings)
    desk.learn(*remarks(TOPICS, each=3))
    desk.forget("tools")
    kept = json.loads((tmp_path / "memory.json").read_text())["buffer"]["texts"]
    expected = {pair for pair in zip(*remarks(TOPICS, each=3), strict=True) if pair[1] != "tools"}
    assert {(text, list(desk.classes)[category]) for text, _, category in kept} == expected


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-3), ("bf16", 0.2)])
def test_relabelling_equals_the_right_labels_from_the_start(new, precision, tolerance):
    images, labels = swatches(COLOURS)
    wrong = ["typo"] * 3 + labels[3:10] + ["white"] * 2 + labels[12:]
    new().learn(images, wrong)
    new("right").learn(images, labels)
    outcome = new(models=Models(precision=precision)).relabel([*images, swatch("red", 77)], [*labels, "red"])
    assert (outcome.moved, outcome.unchanged, outcome.unseen, outcome.emptied_classes) == (5, 43, ("#48",), ("typo",))
    assert_alike(new(), new("right"), tolerance)
    assert new().relabel(images, labels).moved == 0 and len(new().info()["history"]) == 2


@pytest.mark.parametrize(("mended", "confidence"), [(180, 0.95), (360, 1)])
def test_relabelling_gives_back_the_confidence_that_the_wrong_labels_cost(new, mended, confidence):
    images, labels = swatches(COLOURS, each=60, spread=15)
    wrong = list(labels)
    wrong[::10] = np.roll(labels[::10], 6).tolist()
    new(steps="views").learn(images, wrong)
    new().relabel(images[:mended], labels[:mended])
    answers = new().predict(swatches(COLOURS, each=20, seed=9, spread=15)[0])
    assert np.mean([p.confidence for p in answers]) == pytest.approx(confidence, abs=0.02)


def test_relabelling_texts_with_copies_and_to_new_classes(tmp_path, bert, models):
    desk, right = (Classifier(tmp_path / name, backbone=bert, features=96, models=models) for name in "ab")
    texts, labels = remarks(TOPICS)
    desk.learn(texts + texts[:1], ["all"] * 48 + labels[:1])
    with pytest.raises(SrcisError, match="is given as both"):
        desk.relabel(texts[1:2] * 2, ["a", "b"])
    right.learn(texts + texts[:1], labels + labels[:1])
    assert desk.relabel(texts, labels).new_classes == ("birds", "metals", "tools")
    assert_alike(desk, right, 0.01, remarks(TOPICS, seed=1)[0])


def test_undo_is_exact_and_can_be_undone(shop):
    before = shop.predict(PROBES)
    shop.rename("red", "blue", merge=True)
    after = shop.predict(PROBES)
    assert shop.learn(*swatches(["green"])).examples == 0  # No change, so nothing to undo.
    assert shop.undo().action == "merge" and shop.predict(PROBES) == before
    assert shop.undo().action == "undo" and shop.predict(PROBES) == after
    assert [change["action"] for change in shop.info()["history"]] == ["learn", "learn", "merge", "undo", "undo"]


@pytest.mark.parametrize("each", [10, 400])
def test_learn_points_out_wrong_labels_in_a_lesson_of_any_size(new, each):
    images, labels = swatches(["red", "green", "blue"], each, spread=15)
    labels[3], labels[-2] = "green", "red"
    found = new().learn(images, labels).findings.suspects
    assert {suspect[:3] for suspect in found} == {("#3", "green", "red"), (f"#{3 * each - 2}", "red", "blue")}


def test_through_the_command(srcis, shop, tmp_path, monkeypatch):
    for typed, arguments in (("", ["forget", "red"]), ("n\n", ["rename", "red", "blue"])):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        run = srcis(arguments[0], "memory", *arguments[1:])
        assert run.status == 2 and "[y/N]" in run.err and "--yes" in run.err and len(shop.classes) == 6
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert srcis("rename", "memory", "red", "blue").out == "Merged 'red' into 'blue'.\n"
    class_folders(tmp_path / "fixed", ["red"])
    assert "another label" not in srcis("learn", "memory", "fixed").err  # These files are new to it.
    assert srcis("undo", "memory").out.startswith("Took back: learn 8 example(s) of 1 class(es) (red)")
    srcis("undo", "memory")
    (tmp_path / "fixed" / "red").rename(tmp_path / "fixed" / "scarlet")
    assert "8 that the memory has under another label" in srcis("learn", "memory", "fixed").err
    assert srcis("relabel", "memory", "fixed").out.startswith("Moved 8 example(s)")
    assert "merge" in srcis("info", "memory").out
    assert "Did you mean 'scarlet'?" in srcis("forget", "memory", "scarlett", "--yes").err
    assert srcis("forget", "memory", "scarlet", "--yes").status == 0 and len(shop.classes) == 5


def test_the_report_stands_alone_and_keeps_labels_as_text(srcis, shop, tmp_path):
    shop.rename("red", "<script>alert(1)</script>")
    class_folders(tmp_path / "test", ["red", "green"], each=3, seed=1)
    result = json.loads(srcis("evaluate", "memory", "test", "--json", "--fast", "--report", "page.html").out)
    page = (tmp_path / "page.html").read_text()
    assert result["confusions"][0] == {"label": "red", "other": "<script>alert(1)</script>", "share": 1}
    assert sum(part["examples"] for part in result["calibration"]) == 6
    assert page.count("data:image/jpeg") == len(result["mistakes"]) == 3 and "<circle" in page
    assert "<script" not in page and "http" not in page
