import logging
import sys
from types import SimpleNamespace

import pytest
import tiny

from srcis import Classifier, Models
from srcis.cli import main


@pytest.fixture(scope="session", autouse=True)
def compiled_models(tmp_path_factory):
    """The tests and the commands that they start leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", folder := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny.save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def other_vit(tmp_path_factory):
    return tiny.save_vit(tmp_path_factory.mktemp("other_vit"), seed=1)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny.save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save_causal(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def llava(tmp_path_factory):
    return tiny.save_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture(scope="session")
def sdxl(tmp_path_factory):
    return tiny.save_sdxl(tmp_path_factory.mktemp("sdxl"))


@pytest.fixture(scope="session")
def models():
    return Models()


@pytest.fixture
def new(tmp_path, vit, llava, models):
    """Opens a classifier on tiny models."""

    def opened(name="memory", **settings):
        return Classifier(tmp_path / name, **{"backbone": vit, "reasoner": llava, "models": models, **settings})

    return opened


@pytest.fixture
def srcis(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("srcis")

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["srcis", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    yield run
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def snapshot():
    return lambda folder: {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}
