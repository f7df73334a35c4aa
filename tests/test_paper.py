import json

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file
from tiny import COLOURS, class_folders, swatch, swatches

from srcis import Models, Settings, SrcisError
from srcis.data.images import Picture
from srcis.memory.manifest import Manifest
from srcis.memory.parts import from_parts
from srcis.memory.store import Store
from srcis.models.lora import Factors

PAIRS = [["red", "green"], ["blue", "yellow"], ["black", "white"]]


@pytest.fixture
def paper(new, sdxl):
    small = {"generator": sdxl, "generator_steps": 1, "replays": 4, "descriptions": 1, "lora_rank": 2}
    return lambda name="memory", **settings: new(name, recipe="paper", **small | settings)


def stored(classifier):
    return Store(classifier.path, Manifest).read(lambda manifest, read: from_parts(manifest, read, to_learn=True))


def change(adapter):
    return torch.cat([(b @ a).flatten() for _, (a, b) in sorted(adapter.items())])


def test_the_recipe_has_the_published_settings(new):
    s = new(recipe="paper").settings
    assert (s.lora_rank, s.learning_rate, s.batch_size, s.epochs) == (32, 1e-3, 10, 1)
    assert (s.kappa, s.gamma, s.beta, s.period, s.framing) == (1.2, 1.28, 0.01, 3, "crop")


def test_the_whole_system_through_the_command(srcis, tmp_path, vit, llava, sdxl):
    flags = ["--recipe", "paper", "--backbone", vit, "--reasoner", llava, "--generator", sdxl, "--descriptions", 2]
    flags += ["--generator-steps", 2, "--replays", 4]
    for index, pair in enumerate(PAIRS[:2]):
        run = srcis("learn", "shop", class_folders(tmp_path / f"week{index}", pair), *([] if index else flags))
        assert run.status == 0, run.err
    info = json.loads(srcis("info", "shop", "--json").out)
    assert {label: len(texts) for label, texts in info["scenarios"].items()} == dict.fromkeys(PAIRS[0] + PAIRS[1], 2)
    assert info["scenarios"]["red"][0] in srcis("info", "shop", "--scenarios").out
    assert (info["adapters"]["short_term"], info["adapters"]["long_term"]) == (2, 1)
    assert info["encoders"][0]["preprocessing"]["resize"] == 37
    result = json.loads(srcis("evaluate", "shop", "week0", "--json", "--gamma", 0).out)
    assert result["fast_accuracy"] > 0.8
    assert result["slow_share"] > 0


@pytest.mark.parametrize("replaying", [True, False])
def test_twenty_tasks_never_leave_more_than_e_adapters(paper, replaying):
    classifier, counts, sizes = paper(**({} if replaying else {"generator": "none"})), [], []
    for task in range(20):
        images, labels = swatches(PAIRS[task % 3], each=2, seed=task)
        classifier.learn(images, [f"{label} {task}" for label in labels])
        files = [load_file(classifier.path / file) for file in {*stored(classifier).manifest.files.values()}]
        adapters = [tensors for tensors in files if not {"bias", "hashes"} & tensors.keys()]
        assert len(adapters) <= 3
        counts.append(classifier.info()["adapters"]["short_term"])
        sizes.append(sum(tensor.numel() for tensors in adapters for tensor in tensors.values()))
    assert counts == [1, 2] * 10
    assert max(sizes[4:]) == max(sizes[:4])


def test_a_task_trains_a_new_adapter_and_only_its_own_prototypes(paper):
    paper(generator="none").learn(*swatches(PAIRS[0], each=30, spread=60))
    before = stored(paper())
    paper(generator="none").learn(*swatches(PAIRS[1], each=30, spread=60))
    after = stored(paper())
    for old, new in zip(before.views[0].prototypes, after.views[0].prototypes, strict=True):
        assert torch.equal(old, new[:2])
    assert (after.views[0].prototypes.temperature[2:] != 1).all()
    first, second = map(change, after.short_term)
    assert torch.equal(first, change(before.short_term[0]))
    assert second.any()
    torch.testing.assert_close(change(after.views[0].adapter), first + second)


def test_training_from_random_prototypes_learns(paper):
    classifier = paper(generator="none", prototype_start="random", learning_rate=0.01, epochs=3)
    classifier.learn(*swatches(COLOURS, each=20))
    assert classifier.evaluate(*swatches(COLOURS, seed=1), fast=True).accuracy > 0.9
    assert classifier.info()["experience"]["batches"] == 12


def test_restructuring_lowers_the_loss_on_the_replayed_images(paper):
    class Faithful(Models):
        def generator(self, name):
            return self

        def draw(self, description, steps, seed):
            return Picture(swatch(description.partition(".")[0], spread=60), description)

    losses, labels = {}, PAIRS[0] + PAIRS[1]
    images = [swatch(label, spread=60) for label in labels]
    for epochs in (0, 10):
        settings = {"merge_epochs": epochs, "replays": 4, "learning_rate": 0.03, "temperature": "off"}
        classifier = paper(str(epochs), models=Faithful(), **settings)
        for pair in PAIRS[:2]:
            classifier.learn(*swatches(pair, each=20))
        shares = [dict([(p.label, p.confidence), *p.alternatives]) for p in classifier.predict(images, fast=True)]
        losses[epochs] = -np.mean([np.log(share[label]) for share, label in zip(shares, labels, strict=True)])
        assert (classifier.info()["adapters"]["alpha"] == [0.5, 0.5]) == (epochs == 0)
    assert losses[10] < losses[0]


def test_a_merged_adapter_gives_the_features_that_training_saw(vit):
    encoder = Models("cpu", "fp32").encoder(Settings(backbone=vit, framing="crop"))
    network, picture = encoder.trainable(2, ("q_proj", "v_proj"), 0), Picture(swatch("red"), "")
    adapter = {name: Factors(a, torch.randn_like(b)) for name, (a, b) in network.blank().items()}
    frozen, merged = next(encoder.embed([picture])), next(encoder.embed([picture], adapter))
    torch.testing.assert_close(merged, network(encoder.prepared(picture)[None], adapter)[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(merged, frozen, atol=1e-2)
    assert torch.equal(next(encoder.embed([picture])), frozen)


def test_the_seed_decides_the_result(paper):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        with torch.inference_mode(name == "b"):
            paper(name, seed=seed).learn(*swatches(PAIRS[0]))
    a, b, c = (change(stored(paper(name)).views[0].adapter) for name in "abc")
    assert torch.equal(a, b) and not torch.equal(a, c)


def test_replay_can_be_turned_on_later(paper, tmp_path):
    for pair in PAIRS:
        paper(generator="none").learn(*swatches(pair))
    paper(generator=tiny.save_sdxl(tmp_path / "half", variant="fp16")).learn(*swatches(PAIRS[0], seed=1))
    assert len(paper().info()["adapters"]["alpha"]) == 2


@pytest.mark.parametrize(("reply", "place"), [("B", 1), ("A or B", 0)])
def test_a_valid_slow_answer_replaces_the_fast_one(paper, reply, place):
    class Scripted(Models):
        def reasoner(self, name, remedy):
            return self

        def answer(self, picture, options):
            return reply

    paper(generator="none", gamma=0).learn(*swatches(COLOURS))
    fast, slow = (paper(models=Scripted()).predict(swatch((128, 128, 128)), fast=fast) for fast in (True, False))
    assert (slow.route, slow.label) == ("slow", [fast.label, fast.alternatives[0].label][place])


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, swatches(["red"]), "of only one"),
        ({}, tuple(map(iter, swatches(PAIRS[0]))), "iterator"),
        ({"generator": "./absent"}, swatches(PAIRS[0]), "--generator none"),
        ({"lora_targets": "query"}, swatches(PAIRS[0]), "no layer 'query'.*q_proj"),
        ({"descriptions": 0}, swatches(PAIRS[0]), "needs descriptions"),
        ({"learning_rate": 1e20}, swatches(PAIRS[0], each=20), "diverged.*--learning-rate"),
        ({"merge_learning_rate": 1e20}, swatches(PAIRS[0]), "diverged.*--merge-learning-rate"),
        ({"reasoner": "none"}, swatches(PAIRS[0]), "needs a reasoner"),
        ({"kappa": 1}, swatches(PAIRS[0]), "kappa"),
    ],
)
def test_refusals(paper, tmp_path, settings, data, message):
    with pytest.raises(SrcisError, match=message):
        paper(**settings).learn(*data)
    assert not (tmp_path / "memory").exists()


def test_a_download_is_announced_with_its_size_before_it_starts(sdxl, monkeypatch, caplog):
    from huggingface_hub.file_download import DryRunFileInfo

    from srcis.models import hub

    heard = []

    def snapshot_download(repo, *, local_files_only=False, dry_run=False, **_):
        if local_files_only:
            raise FileNotFoundError
        if dry_run:
            return [DryRunFileInfo("c", size, "f", "p", not due, due) for size, due in ((5e9, 1), (2e9, 1), (1e9, 0))]
        heard.append(caplog.text)
        return sdxl

    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    Models().generator("some/pipeline")
    assert "some/pipeline (7.00 GB)" in heard[0]
