"""Stored memories of every format version, with their tiny models. They are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny import COLOURS, TOPICS, remarks, swatches

from srcis import Classifier, LanguageModel, Models
from srcis.memory.manifest import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    """The expected answers, in a copy of the version's folder."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "formats" / str(request.param), tmp_path / "copy"))
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize("name", ["images", "paper", "texts"])
def test_a_classifier_answers_goes_back_and_learns_on(stored, name):
    memory = Classifier(name, models=Models("cpu", "fp32"))
    probes, more = swatches(COLOURS, 1, seed=5, spread=50)[0], swatches(["yellow", "black"])
    if name == "texts":
        probes, more = remarks(TOPICS, 1, seed=5, stray=0.4)[0], remarks(["metals"])
    for _ in range(2):
        assert memory.classes == stored[name]["classes"]
        np.testing.assert_allclose(memory.probabilities(probes), stored[name]["probabilities"], atol=2e-3)
        memory.undo()
        assert len(memory.classes) == 2
        memory.undo()
    memory.learn(*more)
    assert memory.evaluate(*more).accuracy > 0.5


def test_a_language_model_scores_and_learns_on(stored):
    model, text = LanguageModel("language", models=Models("cpu", "fp32")), ["Orm is in Lima."]
    assert model.score(text)[0].log_probability == pytest.approx(stored["language"]["log_probability"], abs=0.01)
    model.learn(text)
    assert model.score(text)[0].log_probability > stored["language"]["log_probability"] + 0.01
