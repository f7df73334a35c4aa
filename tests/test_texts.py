import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tiny
import torch
from tiny import TOPICS, class_folders, remarks, swatch

from srcis import Classifier, Models, SrcisError
from srcis.memory.manifest import Manifest
from srcis.memory.parts import from_parts
from srcis.memory.store import Store

FIRST, SECOND = list(TOPICS)[:2], list(TOPICS)[2:]


@pytest.fixture
def desk(tmp_path, bert, models):
    small = {"backbone": bert, "features": 64, "models": models}
    return lambda name="memory", **settings: Classifier(tmp_path / name, **small | settings)


@pytest.fixture
def paper(desk):
    return lambda name="memory", **settings: desk(
        name, **{"recipe": "paper", "lora_rank": 2, "find": "numbers", "local_replay": 2} | settings
    )


@pytest.fixture
def flags(bert):
    return ["--backbone", bert, "--features", 64]


class Once:
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


def write(file, header, rows, **options):
    with file.open("w", newline="", encoding="utf-8") as opened:
        csv.writer(opened, **options).writerows([header, *rows])
    return file


def stored(classifier):
    return Store(classifier.path, Manifest).read(lambda manifest, read: from_parts(manifest, read, to_learn=True))


def change(adapter):
    return torch.cat([(b @ a).flatten() for _, (a, b) in sorted(adapter.items())])


def test_the_contract(srcis, tmp_path, flags):
    write(tmp_path / "one.csv", ["text", "label"], zip(*remarks(FIRST), strict=True))
    write(tmp_path / "two.tsv", ["Body", "Team"], zip(*remarks(SECOND), strict=True), delimiter="\t")
    columns = ["--text-column", "body", "--label-column", "team"]
    assert "Learned 24 text(s)" in srcis("learn", "desk", "one.csv", *flags).out
    assert "New classes: birds, metals" in srcis("learn", "desk", "two.tsv", *columns).out
    assert json.loads(srcis("info", "desk", "--json").out)["classes"] == dict.fromkeys(TOPICS, 12)

    run = srcis(
        "predict", "desk", "one.csv", "--text", "my owl the wren a crow", "--text", "one.csv", "--format", "jsonl"
    )
    answers = [json.loads(line) for line in run.out.splitlines()]
    assert [answer["input"] for answer in answers] == [*remarks(FIRST)[0], "my owl the wren a crow", "one.csv"]
    assert [answer["label"] for answer in answers[:25]] == [*remarks(FIRST)[1], "birds"]
    assert json.loads(srcis("evaluate", "desk", "two.tsv", *columns, "--json").out)["accuracy"] > 0.9
    assert "\n'=1+1\\n," in srcis("predict", "desk", "--text", "=1+1\n", "--format", "csv").out


def test_every_form_of_the_same_data_gives_the_same_memory(desk, tmp_path):
    texts, labels = remarks(FIRST)
    rows = list(zip(texts, labels, strict=True))
    book = openpyxl.Workbook()
    for row in [["Tickets"], [], ["Text", "Label"], *rows]:
        book.active.append(row)
    book.worksheets[-1]["XFD1048576"].number_format = "0.0"  # It must not make the sheet that large.
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.jsonl").write_text("".join(json.dumps({"text": t, "label": label}) + "\n" for t, label in rows))
    for index, (text, label) in enumerate(rows):
        (tmp_path / "folders" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "folders" / label / f"{index}.TXT").write_text(text + "\n", encoding="utf-8-sig")
    # Columns that mean something to other commands are not read.
    write(
        tmp_path / "t.csv", ["prompt", "text", "label", "entities"], [("owl", *row, "[") for row in rows], delimiter=";"
    )
    forms = [[tmp_path / name] for name in ("t.xlsx", "t.jsonl", "folders", "t.csv")]
    forms += [[texts, labels], [rows], [iter(rows)], [iter(texts), iter(labels)], [np.array(texts), np.array(labels)]]
    forms += [[[{"Text": text, "label": label} for text, label in rows]], [Once(rows)]]
    confidences = []
    for index, form in enumerate(forms):
        desk(str(index)).learn(*form)
        confidences.append(desk(str(index)).predict("my saw my fig").confidence)
    assert confidences == pytest.approx(confidences[:1] * len(forms), abs=1e-4)
    assert desk("0").predict(tmp_path / "folders" / "fruit")[0].input.endswith("0.TXT")


@pytest.mark.parametrize("name", ["empty.jsonl", "empty.csv"])
def test_an_empty_table_is_called_so(new, tmp_path, name):
    (tmp_path / name).write_text("text,label\n" * name.endswith("csv"))
    with pytest.raises(SrcisError, match="has no rows"):
        new(reasoner="none").learn(tmp_path / name)


def test_the_end_of_a_long_text_counts(desk):
    texts, labels = remarks(FIRST)
    preamble = "the a my some one that " * 7  # Three windows.
    desk().learn([preamble + text for text in texts], labels)
    texts, labels = remarks(FIRST, seed=1)
    assert desk().evaluate([preamble + text for text in texts], labels).accuracy > 0.9


def test_a_second_look_helps_where_the_first_encoder_is_weak(desk, bert, tmp_path):
    weak = desk(backbone=tiny.save_bert(tmp_path / "deaf", deaf=True), other_backbones=[bert])
    for topics in (FIRST, SECOND):
        weak.learn(*remarks(topics, each=40))
    assert weak.info()["steps"]["views"][str(bert)] >= 0.5
    texts, labels = remarks(TOPICS, seed=1)
    result = weak.evaluate(texts, labels)
    assert result.slow_accuracy_before < 0.5 and result.slow_accuracy_after > 0.9
    assert [p.route == "slow" for p in weak.predict(texts)] == [p.hard for p in weak.predict(texts, fast=True)]


def test_with_adapters_the_second_encoder_picks_among_the_likeliest(paper, bert, tmp_path):
    weak = paper(backbone=tiny.save_bert(tmp_path / "deaf", deaf=True), other_backbones=[bert], gamma=0, beta=1)
    weak.learn(*remarks(TOPICS, each=20))
    result = weak.evaluate(*remarks(TOPICS, seed=1))
    assert result.slow_accuracy_before < 0.5 and result.slow_accuracy_after > 0.9


def test_answers_depend_on_neither_company_nor_order(desk, tmp_path):
    classifier = desk(other_backbones=[tiny.save_bert(tmp_path / "other", seed=1)])
    classifier.learn(*remarks(TOPICS, each=20, stray=0.4))
    texts, _ = remarks(TOPICS, seed=1, stray=0.8)
    together = classifier.predict(texts)
    assert {p.route for p in together} == {"fast", "slow"}
    assert list(map(classifier.predict, texts)) == together == classifier.predict(iter(texts[::-1]))[::-1]


def test_a_string_is_a_text_and_never_opens_a_file(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    desk().learn(*remarks(FIRST))
    write(tmp_path / "t.csv", ["text"], [["apple"], ["saw"]])
    assert [p.input for p in desk().predict(["t.csv", ".", "\0"])] == ["t.csv", ".", "\0"]
    assert desk().predict("memory").input == "memory"
    assert len(desk().predict(Path("t.csv"))) == 2
    with pytest.raises(SrcisError, match="may be a text or a file"):
        desk().predict("t.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn desk photos", "for texts, and the data is images"),
        ("predict desk photos/red/0.png", "is an image, and this memory is for texts"),
        ("predict desk hello", "put --text before a text"),
        ("predict desk", "nothing to classify"),
        ("predict desk --text=", "#0 is empty"),
        ("predict desk channels.csv", "--text-column"),
        ("learn desk other.csv", "--label-column"),
        ("learn desk other.csv --label-column team", "--text-column"),
        ("learn fresh other.csv", "--text-column"),
        ("learn fresh both.csv", "both a path and a text column"),
        ("learn desk gap.csv", "line 3, has no text"),
        ("learn desk cut.jsonl", "line 1, has half of a character"),
        ("learn desk good.csv --buffer-size 9", "buffer_size has no effect here.*--recipe paper"),
        ("learn desk good.csv --other-backbones some/model", "can't be added"),
        ("learn fresh good.csv --backbone {vit}", "type 'vit', and this memory is for texts"),
        ("lm ask desk hello", "memory of a classifier"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(srcis, desk, tmp_path, snapshot, vit, arguments, message):
    desk("desk").learn(*remarks(FIRST))
    class_folders(tmp_path / "photos", ["red"], each=1)
    tables = {"other": "body,team\na,b", "both": "path,text,label\na,b,c", "gap": "text,label\na,b\n,b"}
    for name, content in {**tables, "good": "text,label\na,b", "channels": "body,by\na,text\nb,mail"}.items():
        (tmp_path / f"{name}.csv").write_text(content)
    (tmp_path / "cut.jsonl").write_text(r'{"text": "so \ud83d", "label": "x"}')
    before = snapshot(tmp_path / "desk")
    run = srcis(*arguments.format(vit=vit).split())
    assert (run.status, run.out) == (2, "")
    assert re.fullmatch(rf"Error: .*{message}.*\n", run.err)
    assert snapshot(tmp_path / "desk") == before and not (tmp_path / "fresh").exists()


def test_images_and_texts_are_not_mistaken_for_each_other(new, desk):
    with pytest.raises(SrcisError, match=r"'my phto\.jpg' does not exist"):
        new().learn(["my phto.jpg"], ["red"])
    new().learn([swatch("red")], ["red"])
    with pytest.raises(SrcisError, match="for images, and the data is texts"):
        new().learn(*remarks(FIRST))
    desk("desk").learn(iter(["see scan.png", "an apple", "a saw"]), ["a", "b", "c"])
    with pytest.raises(SrcisError, match="Give a string"):
        desk("desk").predict([swatch("red")])


def test_adapters_pass_through_short_and_long_term_memory(paper):
    for topics in (FIRST, SECOND):
        paper().learn(*remarks(topics, each=20))
    memory = stored(paper())
    first, second = map(change, memory.short_term)
    assert first.any() and second.any()
    torch.testing.assert_close(change(memory.views[0].adapter), first + second)
    assert paper().evaluate(*remarks(TOPICS, seed=1)).accuracy > 0.9


def test_the_adapter_learns_what_only_the_abstraction_shows(paper):
    def as_birds_and_metals(text):
        for old, new in zip(TOPICS["fruit"] + TOPICS["tools"], TOPICS["birds"] + TOPICS["metals"], strict=True):
            text = text.replace(old, new)
        return text

    texts, labels = remarks(FIRST, each=30, seed=1)
    accuracy = {}
    for weight in (0, 0.5):
        classifier = paper(str(weight), abstract_weight=weight, learning_rate=0.01)
        classifier.learn(*remarks(FIRST, each=100), abstraction=as_birds_and_metals)
        accuracy[weight] = classifier.evaluate(list(map(as_birds_and_metals, texts)), labels).accuracy
    assert accuracy[0] < 0.85 and accuracy[0.5] > 0.95


def test_no_text_is_stored_unless_the_buffer_is_on(desk, paper, snapshot):
    texts, labels = remarks(FIRST)

    def kept(classifier):
        content = b"".join(snapshot(classifier.path).values())
        return sum(json.dumps(text).encode() in content for text in texts)

    for classifier in (desk("default"), paper("off"), paper("on", buffer_size=5, epochs=2)):
        classifier.learn(texts, labels)
    assert [kept(classifier) for classifier in (desk("default"), paper("off"), paper("on"))] == [0, 0, 5]
    paper("on").learn(*remarks(SECOND))
    assert (
        paper("on").info()["stored_texts"] == 5 > sum(map((paper("on").path / "memory.json").read_text().count, texts))
    )
    assert len(paper("on").info()["adapters"]["alpha"]) == 2  # The stored texts take the place of drawn images.
    paper("on", buffer_size=0).learn(*remarks(SECOND))
    assert paper("on").info()["stored_texts"] == kept(paper("on")) == 0


def test_the_benchmark_takes_tables(srcis, tmp_path, flags):
    (tmp_path / "data").mkdir()
    for seed, split in enumerate(["train", "test"]):
        write(tmp_path / "data" / f"{split}.csv", ["text", "topic"], zip(*remarks(TOPICS, seed=seed), strict=True))
    run = srcis("bench", "data", "--label-column", "topic", "--methods", "default,ncm", "--json", *flags)
    assert [method["final_accuracy"]["mean"] > 0.9 for method in json.loads(run.out)["methods"]] == [True, True]


def test_cells_that_look_like_a_header_or_like_quoting_are_just_text(desk, tmp_path):
    texts = ['"apple pear', "saw", 'saw 5"', '"fig" plum', "text"]
    lines = ["Tickets, March", "text\tlabel", *(f"{text}\tpath" for text in texts), '"a ""big"" axe"\ttext']
    (tmp_path / "t.tsv").write_text("\n".join(lines))
    desk().learn(tmp_path / "t.tsv")
    assert [p.input for p in desk().predict(tmp_path / "t.tsv")] == [*texts, 'a "big" axe']


def test_an_encoder_without_its_tokenizer_is_refused(desk, bert, tmp_path):
    bare = shutil.copytree(bert, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(SrcisError, match="no tokenizer files"):
        desk(backbone=bare).learn(*remarks(FIRST))


def test_padded_texts_get_their_own_answers(desk):
    """The path that a GPU takes, run on the CPU. The texts are shorter than a window, just as long, and longer."""
    plain, padded = Models("cpu", "fp32"), Models("cpu", "fp32")
    padded.runtime = replace(padded.runtime, batch=4)
    desk(models=plain).learn(*remarks(TOPICS, each=20, stray=0.4))
    words = " ".join(remarks(TOPICS, each=3, seed=1, stray=0.8)[0]).split()
    texts = [" ".join(words[count : 2 * count]) for count in range(1, 31)]
    own, together = (desk(models=models).probabilities(texts) for models in (plain, padded))
    assert together == pytest.approx(own, abs=1e-4)
    assert desk(models=padded).predict(texts) == list(map(desk(models=padded).predict, texts))


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_single_text_is_free_of_its_callers_modes(desk, mode):
    classifier, texts, threads = desk(), remarks(TOPICS, seed=1, stray=0.8)[0], torch.get_num_threads()
    classifier.learn(*remarks(TOPICS, stray=0.4))
    together = classifier.predict(texts)
    with mode():
        assert list(map(classifier.predict, texts)) == together
    assert torch.get_num_threads() == threads
