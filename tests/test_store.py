import errno
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save
from tiny import COLOURS, swatch, swatches

from srcis import Classifier, SrcisError
from srcis.memory.directory import sealed

CHANGES = {
    "learn": lambda memory: memory.learn(*swatches(["yellow"])),
    "rename": lambda memory: memory.rename("red", "blue", merge=True),
    "relabel": lambda memory: memory.relabel(swatches(["red"], each=2)[0], ["blue"] * 2),
    "forget": lambda memory: memory.forget("red"),
    "undo": lambda memory: memory.undo(),
}


@pytest.fixture
def two_lessons(new):
    new().learn(*swatches(["red", "blue"]))
    new().learn(*swatches(["green"]))
    return new()


def manifest_of(memory):
    return json.loads((memory.path / "memory.json").read_text())


def needed(memory):
    """The files of the current state and of the one before."""
    current = manifest_of(memory)
    states = [current, *[json.loads((memory.path / name).read_text()) for name in [current["previous"]] if name]]
    return len({file for state in states for file in state["files"].values()}) + len(states) + 1


def test_a_memory_is_json_and_safetensors_that_grows_by_a_hash_an_example(new):
    sizes = []
    for each in (4, 44):
        new(str(each)).learn(*swatches(["red", "blue"], each))
        files = [file for file in new(str(each)).path.iterdir() if file.name != ".lock"]
        assert {file.suffix for file in files} == {".json", ".safetensors"}
        assert new(str(each)).info()["bytes"] == sum(file.stat().st_size for file in files)
        sizes.append(sum(file.stat().st_size for file in files if file.suffix != ".json"))
    assert sizes[1] - sizes[0] == pytest.approx(80 * 12, abs=16)


@pytest.mark.parametrize("change", ["first", *CHANGES])
def test_a_crash_at_any_step_of_a_commit_leaves_a_whole_state(new, request, tmp_path, monkeypatch, change):
    memory = new() if change == "first" else request.getfixturevalue("two_lessons")
    before, copies = memory.classes, []

    def copying(step):
        def copy_first(*arguments, **keywords):
            copies.append(shutil.copytree(memory.path, tmp_path / f"crash{len(copies)}").name)
            return step(*arguments, **keywords)

        return copy_first

    with monkeypatch.context() as patch:
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "unlink")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        CHANGES.get(change, CHANGES["learn"])(memory)
    found = [new(copy).classes for copy in copies]
    old = found.count(before)
    assert 4 < old < len(found) and found == [before] * old + [memory.classes] * (len(found) - old)
    for copy in map(new, copies):
        copy.learn(*swatches(["white"], each=2))
        assert copy.predict(swatch("white"), fast=True).label == "white"
        assert len([file for file in copy.path.iterdir() if file.name != ".lock"]) == needed(copy)


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("change", CHANGES)
def test_a_full_disk_or_ctrl_c_leaves_the_memory_as_it_was(two_lessons, monkeypatch, snapshot, change, fault):
    before = snapshot(two_lessons.path)
    for failing in range(99):
        steps = iter(range(99))

        def flush(descriptor, steps=steps, failing=failing):
            if next(steps) == failing:
                raise fault

        monkeypatch.setattr(os, "fsync", flush)
        with pytest.raises((SrcisError, KeyboardInterrupt), match=r"No space left|^$"):
            CHANGES[change](two_lessons)
        if snapshot(two_lessons.path)["memory.json"] != before["memory.json"]:
            break
        assert snapshot(two_lessons.path) == before
    assert failing > 3 and two_lessons.info()["history"][-1]["action"] in (change, "merge")


def test_real_processes_killed_at_random_moments(vit, tmp_path):
    script = Path(__file__).parents[1] / "benchmarks" / "kills.py"
    run = subprocess.run([sys.executable, script, "--kills", "12", "--backbone", vit], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "12 kills" in run.stdout


def test_writers_at_once_lose_nothing_and_a_reader_sees_whole_states(new):
    new().learn(*swatches(["red"], seed=1))
    reader = new()
    with ThreadPoolExecutor(len(COLOURS)) as pool:
        writers = [pool.submit(new().learn, *swatches([colour])) for colour in COLOURS]
        while not all(writer.done() for writer in writers):
            assert reader.predict(swatch("red"), fast=True).label == "red" and reader.info()["bytes"]
    assert new().classes == dict.fromkeys(COLOURS, 8) | {"red": 16}


def flip(file):
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def replace_text(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message", "classes"),
    [
        (lambda manifest, tensors: flip(tensors), r"safetensors is damaged", 2),
        (lambda manifest, tensors: tensors.unlink(), r"safetensors is missing", 2),
        (lambda manifest, tensors: manifest.write_text("{"), r"memory.json is damaged", 3),
        (lambda manifest, tensors: manifest.unlink(), r"memory.json is missing", 3),
        (lambda manifest, tensors: replace_text(manifest, '"red"', '"rod"'), r"memory.json is damaged", 3),
    ],
)
def test_damage_is_named_never_overwritten_and_repaired(new, two_lessons, srcis, snapshot, damage, message, classes):
    path = two_lessons.path
    assert srcis("repair", path).out == "Every file is whole.\n"
    damage(path / "memory.json", path / manifest_of(two_lessons)["files"]["prototypes-0"])
    before = snapshot(path)
    for use in (lambda: new().predict(swatch("red")), lambda: new().learn(*swatches(["white"])), lambda: new().info()):
        with pytest.raises(SrcisError, match=f"{message}.*`srcis repair .*last good state: learn"):
            use()
    assert snapshot(path) == before
    assert srcis("repair", path).status == 0
    assert len(new().info()["classes"]) == classes and new().predict(swatch("red"), fast=True).label == "red"
    assert new().info()["history"][-1]["action"] == ("learn" if classes == 3 else "repair")


def test_damage_to_the_state_before_costs_only_the_undo(two_lessons, srcis):
    flip(two_lessons.path / manifest_of(two_lessons)["previous"])
    assert "can't be had" in srcis("undo", "memory").err and "no longer be taken back" in srcis("repair", "memory").out
    assert len(two_lessons.classes) == 3 and not two_lessons.info()["can_undo"]


def test_damage_with_no_good_state_says_so(new, srcis, snapshot):
    new().learn(*swatches(["red", "blue"]))
    flip(new().path / manifest_of(new())["files"]["statistics-0"])
    before, run = snapshot(new().path), srcis("repair", "memory")
    assert run.status == 2 and "backup" in run.err and snapshot(new().path) == before


def test_other_line_ends_are_no_damage(two_lessons):
    (two_lessons.path / "memory.json").write_bytes(
        (two_lessons.path / "memory.json").read_bytes().replace(b"\n", b"\r\n")
    )
    two_lessons.rename("red", "rot")
    two_lessons.undo()
    assert "red" in two_lessons.classes


def forge(memory, edit):
    manifest = manifest_of(memory)
    del manifest["checksum"]
    edit(manifest)
    (memory.path / "memory.json").write_bytes(sealed(manifest))


def forge_part(memory, part, content):
    name = f"{hashlib.sha256(content).hexdigest()}.safetensors"
    (memory.path / name).write_bytes(content)
    forge(memory, lambda manifest: manifest["files"].update({part: name}))


def false_header(memory):
    header = json.dumps({"weight": {"dtype": "F32", "shape": [2**20, 2**20], "data_offsets": [0, 2**42]}}).encode()
    forge_part(memory, "prototypes-0", struct.pack("<Q", len(header)) + header)


def empty_but_huge(memory):
    tensors = load_file(memory.path / manifest_of(memory)["files"]["prototypes-0"])
    forge_part(memory, "prototypes-0", save(tensors | {"sketch": torch.zeros(2**40, 0)}))


def linked(memory):
    file = memory.path / manifest_of(memory)["files"]["prototypes-0"]
    file.symlink_to(file.rename(memory.path.with_name("outside")))


@pytest.mark.parametrize(
    ("trick", "message"),
    [
        (lambda memory: forge(memory, lambda m: m.update(format_version=2)), "format 2.*Upgrade srcis"),
        (lambda memory: forge(memory, lambda m: m.update(classes={"red": 8})), "does not fit"),
        (lambda memory: forge(memory, lambda m: m["files"].update({"prototypes-0": "../x"})), "not written by"),
        (lambda memory: forge(memory, lambda m: m.update(previous="../x.json")), "not written by"),
        (lambda m: forge(m, lambda m: m["views"][0]["encoder"]["preprocessing"].update(size=4096)), "image size"),
        (lambda m: forge_part(m, "projection-0", save({"projection": torch.ones(3, 3)})), "don't fit"),
        (lambda m: forge_part(m, "long-term-0", save({"x.a": torch.ones(1, 1), "x.b": torch.ones(1, 1)})), "not fit"),
        (false_header, "false header"),
        (empty_but_huge, "has the shape"),
        (linked, "is a link"),
    ],
)
def test_a_forged_memory_is_refused(two_lessons, trick, message):
    trick(two_lessons)
    with pytest.raises(SrcisError, match=message):
        Classifier(two_lessons.path).predict(swatch("red"))


def test_a_writer_that_waited_for_a_failed_first_learn_goes_on(new, caplog):
    with ThreadPoolExecutor(1) as pool:
        waiters = []

        def failing():
            yield swatch("red"), "red"
            waiters.append(pool.submit(new().learn, *swatches(["blue"])))
            while "Waiting" not in caplog.text and not waiters[0].done():
                time.sleep(0.01)
            yield b"no image", "red"

        with pytest.raises(SrcisError, match="not an image"):
            new().learn(failing())
        waiters[0].result()
    assert new().classes == {"blue": 8}


def test_a_copy_for_sharing_answers_the_same_and_holds_no_more(new, two_lessons, srcis):
    assert srcis("share", "memory", "copy").status == 0
    images, _ = swatches(["red", "green"], seed=1)
    assert new("copy").predict(images) == two_lessons.predict(images)
    assert {key for file in new("copy").path.glob("*.safetensors") for key in load_file(file)}.isdisjoint(
        {"sums", "scatter", "hashes"}
    )
    assert [change["action"] for change in new("copy").info()["history"]] == ["share"]
    with pytest.raises(SrcisError, match="only predicts"):
        new("copy").learn(*swatches(["white"]))
    assert "is a memory already" in srcis("share", "copy", "memory").err and len(two_lessons.info()["history"]) == 2


def test_a_memory_opens_from_a_repository_in_the_cache(two_lessons, tmp_path, monkeypatch, models):
    repository, commit = tmp_path / "hub" / "models--shop--colours", "a" * 40
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    two_lessons.share(tmp_path / "copy")
    for file in (tmp_path / "copy").iterdir():
        (repository / "snapshots" / commit / file.name).symlink_to(shutil.copy(file, repository / "blobs"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    remote = Classifier("hf://shop/colours", models=models)
    assert remote.predict(swatch("green"), fast=True).label == "green"
    with pytest.raises(SrcisError, match="can't be changed"):
        remote.rename("red", "rot")
    with pytest.raises(SrcisError, match="Can't get hf://shop/none"):
        Classifier("hf://shop/none")
