import gc
import shutil
import weakref
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import COLOURS, class_folders, swatch, swatches

from srcis import Classifier, Models, SrcisError
from srcis.memory.manifest import Manifest
from srcis.memory.store import Store

PRECISIONS = {"fp32", "bf16", Models("cpu").runtime.precision}
FIRST, SECOND = list(COLOURS)[:3], list(COLOURS)[3:]


def prototypes(classifier):
    stored = load_file(classifier.path / Store(classifier.path, Manifest).manifest().files["prototypes-0"])
    order = np.argsort(list(classifier.classes))
    return torch.cat([stored["weight"] * stored["weight.scales"], stored["bias"][:, None]], dim=1)[order]


def test_knows_both_weeks_after_the_photos_are_deleted(new, tmp_path):
    for week, colours in (("week1", FIRST), ("week2", SECOND)):
        new().learn(class_folders(tmp_path / week, colours))
        shutil.rmtree(tmp_path / week)
    result = Classifier(tmp_path / "memory").evaluate(*swatches(COLOURS, seed=1), fast=True)
    assert set(result.per_class) == set(COLOURS)
    assert result.accuracy > 0.9


def test_a_lesson_brings_new_classes_and_more_of_old_ones(new):
    new().learn(*swatches(["red", "green"], each=3))
    lesson = new().learn(*swatches(["green", "blue"], each=2, seed=1))
    assert (lesson.examples, lesson.new_classes, lesson.extended_classes) == (4, ("blue",), ("green",))
    assert new().classes == {"red": 3, "green": 5, "blue": 2}


def test_learning_again_adds_only_what_is_new(new, tmp_path):
    new().learn(class_folders(tmp_path / "week", FIRST, each=3))
    before = prototypes(new())
    (tmp_path / "week" / "red" / "0.png").rename(tmp_path / "week" / "red" / "renamed.png")
    again = new().learn(tmp_path / "week")
    assert (again.examples, again.skipped) == (0, 9) and torch.equal(prototypes(new()), before)
    shutil.copytree(tmp_path / "week" / "red", tmp_path / "week" / "crimson")
    swatch("red", 99).save(tmp_path / "week" / "red" / "0.png")
    lesson = new().learn(tmp_path / "week")
    assert (lesson.skipped, len(lesson.disputed)) == (12, 3)
    assert [new().learn(iter([(swatch("red", 7), "red")])).skipped for _ in range(2)] == [0, 1]
    assert new().classes == {"red": 5, "green": 3, "blue": 3}


def test_one_class_and_one_example_at_a_time(new):
    new().learn([swatch("red")], ["red"])
    only = new().predict(swatch("blue"))
    assert (only.label, only.route, only.alternatives) == ("red", "fast", ())
    new().learn([swatch("blue")], ["blue"])
    assert [p.label for p in new().predict([swatch("red", 1), swatch("blue", 1)])] == ["red", "blue"]


def test_the_order_of_tasks_does_not_change_the_prototypes(new):
    tasks = [swatches(FIRST), swatches(SECOND), swatches(["red", "white"], seed=1)]
    for name, order in (("forward", tasks), ("backward", tasks[::-1])):
        for task in order:
            new(name).learn(*task)
    new("joint").learn([i for task in tasks for i in task[0]], [label for task in tasks for label in task[1]])
    for name in ("backward", "joint"):
        torch.testing.assert_close(prototypes(new(name)), prototypes(new("forward")), rtol=1e-3, atol=1e-3)


def test_answers_depend_on_neither_company_nor_order_nor_reopening(new, other_vit):
    classifier = new(other_backbones=[other_vit])
    classifier.learn(*swatches(COLOURS, spread=70))
    images, _ = swatches(COLOURS, each=4, seed=1, spread=70)

    def answers(predictions):
        return [(p.label, p.confidence, p.route, p.familiarity, p.alternatives) for p in predictions]

    together = answers(classifier.predict(images))
    assert {route for _, _, route, _, _ in together} == {"fast", "slow"}
    assert answers(classifier.predict(images[::-1]))[::-1] == together
    assert answers(map(classifier.predict, images)) == together
    assert answers(Classifier(classifier.path).predict(images)) == together


def test_an_input_far_from_every_class_is_unknown(new):
    new().learn(*swatches(["red", "green"], each=20, spread=10))
    assert [p.unknown for p in new().predict([swatch("red", spread=0), swatch("blue")], fast=True)] == [False, True]


def test_an_iterator_is_streamed(new):
    alive, most = weakref.WeakValueDictionary(), 0

    class Counting(Models):
        def encoder(self, *arguments):
            encoder = super().encoder(*arguments)
            pixels = encoder.prepared

            def counted(picture):
                alive[picture.name] = picture.source
                return pixels(picture)

            encoder.prepared = counted
            return encoder

    def pairs():
        nonlocal most
        for index in range(1200):
            most = max(most, len(alive))
            yield swatch(FIRST[index % 3], index), FIRST[index % 3]

    gc.collect()
    models = Counting("cpu")
    assert new(models=models).learn(pairs()).examples == 1200
    assert 0 < most < 32 * models.runtime.threads


def test_an_iterator_may_reuse_its_buffer(new):
    images, labels = swatches(FIRST)

    def frames():
        frame = np.zeros((32, 40, 3), np.uint8)
        for image in images:
            frame[:] = image
            yield frame

    new("frames").learn(frames(), iter(labels))
    new("list").learn(images, labels)
    torch.testing.assert_close(prototypes(new("frames")), prototypes(new("list")), rtol=1e-3, atol=1e-3)


def test_every_kind_of_object_gives_the_same_answer(new, tmp_path):
    new().learn(*swatches(COLOURS, spread=70))
    image, file = swatch("red", spread=70), tmp_path / "red.png"
    image.save(file)
    array = np.array(image)
    with Image.open(file) as unread:
        kinds = [image, unread, file, str(file), file.read_bytes(), array, array / 255, array.astype(int)]
        kinds.append(torch.from_numpy(array).permute(2, 0, 1))
        assert len({new().predict(kind, fast=True).confidence for kind in kinds}) == 1
    assert len(new().predict(np.stack([array] * 5), fast=True)) == 5


def test_the_whole_frame_is_seen(new):
    def edged(colour, seed):
        image = swatch("white", seed, spread=2, size=(320, 32))
        image.paste(COLOURS[colour], (0, 0, 16, 32))
        return image

    labels = ["red", "blue"] * 10
    new().learn([edged(label, seed) for seed, label in enumerate(labels)], labels)
    assert new().evaluate([edged(label, 99 + i) for i, label in enumerate(labels)], labels, fast=True).accuracy == 1


@pytest.mark.parametrize(("learning", "answering"), list(permutations(sorted(PRECISIONS), 2)))
def test_a_memory_serves_at_another_precision(new, learning, answering):
    new(models=Models("cpu", learning)).learn(*swatches(COLOURS))
    images, _ = swatches(COLOURS, seed=1, spread=15)
    here, there = (new(models=Models("cpu", p)).predict(images, fast=True) for p in (learning, answering))
    assert [p.label for p in here] == [p.label for p in there]


def test_other_weights_are_refused_and_a_moved_folder_is_not(new, vit, tmp_path):
    new().learn(*swatches(FIRST))
    assert new(backbone=shutil.copytree(vit, tmp_path / "moved")).predict(swatch("red"), fast=True).label == "red"
    with pytest.raises(SrcisError, match="not those that this memory was learned with"):
        new(backbone=tiny.save_vit(tmp_path / "other", seed=1)).predict(swatch("red"))


def test_an_open_classifier_sees_what_another_learned(new):
    reader = new()
    new().learn(*swatches(FIRST))
    assert reader.predict(swatch("yellow"), fast=True).label != "yellow"
    new().learn(*swatches(SECOND))
    assert reader.predict(swatch("yellow"), fast=True).label == "yellow"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "no examples"),
        ((iter([]),), "no examples"),
        (([swatch("red")] * 2, ["red"]), "labels ran out after 1"),
        ((iter([swatch("red")]), ["red", "red"]), "images ran out after 1"),
        (([swatch("red")], "red"), "two lists"),
        (([swatch("red")],), "has no label"),
        (([swatch("red")], [None]), "string or a number"),
        (([swatch("red")], [float("nan")]), "string or a number"),
        (([swatch("red")], [" "]), "not empty"),
        (([np.full((8, 8), 7.0)], ["x"]), "from 0 to 1"),
        (([object()], ["x"]), "expected a path"),
        ((7,), "Can't learn from int"),
    ],
)
def test_bad_objects_are_refused_and_leave_nothing(new, arguments, message):
    with pytest.raises(SrcisError, match=message):
        new().learn(*arguments)
    assert not new().path.exists()


def test_one_example_at_a_time_shows_what_is_usual(new):
    for seed in range(5):
        for colour in FIRST:
            new().learn([swatch(colour, seed, spread=10)], [colour])
    assert new().predict(swatch("white"), fast=True).unknown


def test_easy_first_lessons_do_not_make_later_answers_timid(new):
    tasks = [swatches(["black", "white"], each=150), swatches(["red", "green"], 12), swatches(["blue", "yellow"], 12)]
    for task in tasks:
        new().learn(*task)
    result = new().evaluate(*swatches(COLOURS, each=20, seed=1), fast=True)
    assert result.ece < 0.05 and result.hard_share < 0.3


def test_objects_that_are_easily_misread(new, tmp_path):
    greys = np.random.default_rng(0).integers(0, 256, (4, 28, 28), np.uint8)
    new().learn(greys, [1, 2, 1, 2])
    file = tmp_path / "~draft.png"
    swatch("red").save(file)
    with file.open("rb") as opened:
        new().learn([opened, swatch("blue")], np.array([1.0, 2.0]))
    swatch("green").save(other := tmp_path / "other.png")
    with torch.inference_mode():
        assert new().learn({file: 1, other: 2}).skipped == 1
    assert new().classes == {"1": 3, "2": 4}
    with pytest.raises(SrcisError, match="one colour image or several grey ones"):
        new().predict(greys)
    with pytest.raises(SrcisError, match="two lists"):
        new().learn([file], {file: "red"})


def test_padded_batches_give_each_image_its_own_answer(new):
    """The path that a GPU takes, run on the CPU."""
    single, batched = Models("cpu", "fp32"), Models("cpu", "fp32")
    batched.runtime = replace(batched.runtime, batch=4)
    new(models=single).learn(*swatches(COLOURS, spread=70))
    images, _ = swatches(COLOURS, each=3, seed=1, spread=70)
    one, many = ([p.confidence for p in new(models=m).predict(images, fast=True)] for m in (single, batched))
    assert many == pytest.approx(one, abs=1e-4)
