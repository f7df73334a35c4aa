import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import class_folders, swatch, swatches

from srcis.settings import LanguageSettings, Settings

COMMAND = Path(sys.executable).with_name("srcis")


@pytest.fixture
def shop(srcis, tmp_path, vit, llava):
    class_folders(tmp_path / "week1", ["red", "green"])
    class_folders(tmp_path / "week2", ["blue"])
    assert srcis("learn", "shop", "week1", "--backbone", vit, "--reasoner", llava).status == 0
    return tmp_path / "shop"


def test_the_contract(srcis, shop):
    assert "New classes: blue" in srcis("learn", "shop", "week2").out
    info = json.loads(srcis("info", "shop", "--json").out)
    assert (info["classes"], info["format_version"]) == ({"green": 8, "red": 8, "blue": 8}, 1)
    assert info["encoders"][0]["revision"].startswith("sha256:")
    assert info["encoders"][0]["preprocessing"]["size"] == 32
    assert re.search(r"blue +8", srcis("info", "shop").out)

    lines = srcis("predict", "shop", "week2/blue/0.png", "week1", "--format", "jsonl").out.splitlines()
    first = json.loads(lines[0])
    assert len(lines) == 17
    assert (first["input"], first["label"], first["unknown"]) == ("week2/blue/0.png", "blue", False)
    assert first["confidence"] + sum(other["confidence"] for other in first["alternatives"]) == pytest.approx(1, 1e-5)
    assert re.search(r"0.png +blue +[\d.]+% +fast", srcis("predict", "shop", "week2", "--fast").out)

    result = json.loads(srcis("evaluate", "shop", "week1", "--json", "--fast").out)
    assert (result["accuracy"], result["fast_accuracy"], result["slow_share"]) == (1, 1, 0)
    assert result["per_class"] == {"green": 1, "red": 1}
    assert result["seconds"] > 0 <= result["ece"] < 0.2


def test_labels_that_were_never_learned_are_named(srcis, shop):
    run = srcis("evaluate", "shop", "week2", "--fast")
    assert "Accuracy: 0.0%" in run.out
    assert "has not learned them: blue" in run.err


def test_users_text_stays_text(srcis, new, tmp_path):
    images, labels = swatches(["red", "blue"])
    new().learn(images, ["=1+1" if label == "red" else "[bold]:smile:" for label in labels])
    swatch("red").save(tmp_path / "@a\x1b[2J.png")
    (row,) = csv.DictReader(io.StringIO(srcis("predict", "memory", "@a\x1b[2J.png", "--format", "csv").out))
    assert (row["input"], row["label"]) == ("'@a\\x1b[2J.png", "'=1+1")
    swatch("red").save(tmp_path / "10.00\u202fAM.png")
    assert "10.00\u202fAM.png," in srcis("predict", "memory", "10.00\u202fAM.png", "--format", "csv").out
    assert "[bold]:smile:" in srcis("info", "memory").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn shop absent", "'absent' does not exist"),
        ("learn shop empty", "no images in empty"),
        ("learn shop week1/red", "in no class folder"),
        ("learn shop week1/red/0.png", "has no labels"),
        ("learn shop fake", "fake/blue/x.jpg is damaged or is not an image"),
        ("learn shop cut", "cut/blue/0.png.*truncated"),
        ("learn fresh/deep cut --backbone {vit}", "cut/blue/0.png.*truncated"),
        ("learn week1 week2", "week1 is not a memory"),
        ("learn week1/red/0.png week2", "is a file"),
        ("learn fresh week1 --backbone ./absent", "encoder ./absent.*no such folder"),
        ("learn fresh week1 --backbone {llava}", "of type 'llava'"),
        ("learn shop week2 --recipe paper", "recipe = 'default', which can't change"),
        ("learn shop week2 --beta 2", "beta = 2.0"),
        ("learn shop week2 --config absent.toml", "absent.toml"),
        ("predict absent week1", "no memory at .*absent"),
        ("predict shop week1 absent.jpg", "'absent.jpg' does not exist"),
        ("predict shop empty", "no images in empty"),
        ("evaluate shop fake", "x.jpg"),
        ("predict shop ~nobody.png", "'~nobody.png' does not exist"),
        ("learn shop week2 --generator some/model", "recipe = 'paper'"),
        ("info empty", "no memory at .*empty"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(srcis, shop, tmp_path, snapshot, vit, llava, arguments, message):
    (tmp_path / "empty").mkdir()
    (class_folders(tmp_path / "fake", ["blue"]) / "blue" / "x.jpg").write_text("not a picture")
    cut = class_folders(tmp_path / "cut", ["blue"]) / "blue" / "0.png"
    cut.write_bytes(cut.read_bytes()[:300])
    memory, files = snapshot(shop), set(tmp_path.rglob("*")) | {shop / ".lock"}
    run = srcis(*arguments.format(vit=vit, llava=llava).split())
    assert (run.status, run.out) == (2, "")
    assert re.fullmatch(rf"Error: .*{message}.*\n", run.err)
    assert snapshot(shop) == memory
    assert set(tmp_path.rglob("*")) <= files


def test_a_model_that_cannot_be_downloaded(tmp_path):
    class_folders(tmp_path / "week", ["red"])
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    run = subprocess.run([COMMAND, "learn", "shop", "week"], cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert run.returncode == 2
    assert re.fullmatch(
        r"Error: Can't load the encoder facebook/dinov2-with-registers-base: .*--backbone.*\n", run.stderr
    )
    assert not (tmp_path / "shop").exists()


def test_settings_come_from_a_file_and_flags_and_are_stored(srcis, shop, tmp_path):
    (tmp_path / "s.toml").write_text("gamma = 2.0\ntop-k = 3")
    assert srcis("learn", "shop", "week2", "--config", "s.toml", "--gamma", "0.5").status == 0
    srcis("predict", "shop", "week2", "--fast", "--gamma", "3")
    stored = json.loads(srcis("info", "shop", "--json").out)["settings"]
    assert (stored["gamma"], stored["top_k"]) == (0.5, 3)
    (tmp_path / "s.toml").write_text("gama = 2.0")
    assert "Did you mean 'gamma'?" in srcis("learn", "shop", "week2", "--config", "s.toml").err


@pytest.mark.parametrize(("kind", "page"), [(Settings, "settings.md"), (LanguageSettings, "language.md")])
def test_every_setting_has_a_flag_and_is_documented(srcis, monkeypatch, kind, page):
    monkeypatch.setenv("COLUMNS", "200")
    shown = srcis(*kind.command.split()[1:], "--help").out
    flags = set(re.findall(r"--([a-z\d-]+)", re.sub(r"\x1b\[[\d;]*m", "", shown)))
    docs = Path(__file__).parents[1] / "docs"
    reference = "".join((docs / name).read_text(encoding="utf-8") for name in (page, "abstraction.md"))
    for name in kind.model_fields:
        assert name.replace("_", "-") in flags
        assert f"| `{name}`" in reference


def test_info_does_not_import_torch(shop):
    run = subprocess.run([sys.executable, "-X", "importtime", COMMAND, "info", shop], capture_output=True, text=True)
    assert "2 class(es)" in run.stdout
    assert "pydantic" in run.stderr and "torch" not in run.stderr


def test_long_work_shows_its_rate_and_time_left(capsys, monkeypatch):
    from srcis import progress

    ticks = iter(range(0, 1000, 20))
    monkeypatch.setattr(progress, "monotonic", lambda: next(ticks))
    assert list(progress.track("abcd", "Learning", 4)) == list("abcd")
    assert "Learning: 1/4 images, 0.1/s, 0:01:00 left" in capsys.readouterr().err


def test_a_broken_image_is_named_before_the_work_and_costs_no_answer(srcis, shop, tmp_path, snapshot):
    file, before = class_folders(tmp_path / "week3", ["white"], 3) / "white" / "1.png", snapshot(shop)
    file.write_bytes(file.read_bytes()[:200])
    for command in ("learn", "evaluate"):
        run = srcis(command, "shop", "week3")
        assert (run.status, run.out) == (2, "") and "1.png" in run.err and snapshot(shop) == before
    for form in ("jsonl", "table"):
        run = srcis("predict", "shop", "week3", "--fast", "--format", form)
        assert run.status == 2 and "1.png" in run.err and "0.png" in run.out and "2.png" in run.out
    run = srcis("learn", "shop", "week3", "--skip-unreadable")
    assert run.status == 0 and "Learned 2 image" in run.out and re.search(r"NOT learned.*1\.png", run.out)
    assert json.loads(srcis("evaluate", "shop", "week3", "--json", "--skip-unreadable").out)["examples"] == 2
