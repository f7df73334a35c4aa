"""Compiled encoders, on pretrained models."""

import logging
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, load_sample_images

from srcis import Classifier, Models, Settings
from srcis.data.images import Picture
from srcis.models.compiler import traced

pytestmark = pytest.mark.skipif(not Models("cpu").runtime.compiles, reason="compiling needs x86 with VNNI")

DINO, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
DIGITS = load_digits()
IMAGES, LABELS = 1 - DIGITS.images / 16, DIGITS.target


@pytest.fixture
def cache(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "srcis")
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return SimpleNamespace(
        files=lambda: list(tmp_path.glob("assets/srcis/*")), compilations=lambda: caplog.text.count("Compiling")
    )


def busy(name, **settings):
    (models := Models("cpu")).expect(None)
    return models.encoder(Settings(backbone=name, **settings))


def pictures():
    ImageDraw.Draw(drawing := Image.new("RGB", (105, 105), "white")).arc((20, 20, 80, 90), 0, 250, "black", 2)
    return [Picture(source, "") for source in (*load_sample_images().images, drawing)]


@pytest.mark.parametrize("name", [Settings().backbone, DINO, SIGLIP])
def test_compiled_features_and_names_are_near_the_exact_ones(name, cache):
    exact, quick = Models("cpu", "fp32").encoder(Settings(backbone=name)), busy(name)
    features = [torch.stack(list(encoder.embed(pictures()))) for encoder in (exact, quick)]
    assert torch.cosine_similarity(*features, dim=2).min() > 0.99
    assert torch.equal(next(quick.embed(pictures()[2:])), features[1][2])
    if name == SIGLIP:
        labels = ["oak_tree", "Granny Smith", "a very long name " * 30]
        assert torch.cosine_similarity(exact.names(labels), quick.names(labels)).min() > 0.99
    assert cache.compilations() == len(cache.files()) == 1 + (name == SIGLIP)


def test_only_a_large_job_compiles_and_then_a_start_needs_no_transformers_and_reports_nothing(tmp_path, cache):
    classifier = Classifier(tmp_path / "memory", backbone=DINO, reasoner="none")
    classifier.learn(IMAGES[:30], LABELS[:30])
    classifier.evaluate(IMAGES[30:35], LABELS[30:35])
    classifier.predict(IMAGES[:5])
    assert not cache.files()
    assert classifier.evaluate(IMAGES[30:130], LABELS[30:130]).accuracy > 0.6
    assert cache.compilations() == 1

    Image.fromarray((IMAGES[31] * 255).astype("uint8")).save(file := tmp_path / "digit.png")
    script = """
import sys
from srcis import Classifier
print(Classifier(sys.argv[1]).predict(sys.argv[2]).confidence)
print([name for name in ("openvino", "openvino_telemetry", "transformers") if name in sys.modules])
"""
    said = subprocess.check_output([sys.executable, "-c", script, classifier.path, file], text=True)
    assert said.splitlines() == [str(classifier.predict(file).confidence), "['openvino']"]
    classifier.export(tmp_path / "model.onnx")  # From the weights that compiling let go.


def test_a_cached_graph_serves_only_while_it_is_whole_and_of_the_same_view(cache):
    first = next(busy(DINO).embed(pictures()))
    assert torch.equal(next(busy(DINO).embed(pictures())), first)
    assert cache.compilations() == 1
    [file] = cache.files()
    with file.open("r+b") as opened:
        opened.seek(file.stat().st_size // 2)
        opened.write(b"damage")
    assert torch.equal(next(busy(DINO).embed(pictures())), first)
    assert cache.compilations() == 2
    next(busy(DINO, framing="crop").embed(pictures()))
    assert len(cache.files()) == 2


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, cache, caplog):
    (tmp_path / "assets").write_text("not a folder")
    assert next(busy(DINO).embed(pictures())).isfinite().all()
    assert "HF_ASSETS_CACHE" in caplog.text


def test_a_network_that_cannot_be_compiled_still_answers(cache, caplog, monkeypatch):
    monkeypatch.setattr(torch.export, "export", None)
    encoder, plain = busy(DINO), Models("cpu").encoder(Settings(backbone=DINO))
    for picture in pictures():
        assert torch.equal(next(encoder.embed([picture])), next(plain.embed([picture])))
    assert caplog.text.count("Can't compile") == 1


def test_compiling_does_not_stop_a_model_in_another_thread(cache):
    """While torch exports, it turns oneDNN off for the whole process, so the rounding may differ."""
    plain, done = Models("cpu").encoder(Settings(backbone=DINO)), threading.Event()
    picture = pictures()[2:]
    expected = next(plain.embed(picture))
    with ThreadPoolExecutor(1) as pool:
        meanwhile = pool.submit(lambda: [next(plain.embed(picture)) for _ in iter(done.is_set, True)])
        try:
            next(busy(DINO).embed(picture))
        finally:
            done.set()
    assert cache.files() and torch.cosine_similarity(torch.stack(meanwhile.result()), expected, 2).min() > 0.99


def test_many_threads_may_be_the_first_to_use_a_graph():
    graph = traced(torch.nn.Linear(32, 32).requires_grad_(False), torch.zeros(1, 32), None, bf16=False)
    script = """
import os, pickle, sys, threading, torch
from srcis.models.compiler import Compiled
network, together = Compiled(pickle.load(sys.stdin.buffer), 2), threading.Barrier(6)
sys.setswitchinterval(1e-6)
for _ in range(6):
    threading.Thread(target=lambda: os.write(1, b"%d" % network(torch.ones(1, 32) * together.wait()).numel())).start()
"""
    said = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(graph), timeout=120)
    assert said == b"32" * 6
