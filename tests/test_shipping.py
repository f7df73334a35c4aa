"""ONNX, scikit-learn, and the data sets of other libraries."""

import json
import pickle

import datasets
import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from tiny import COLOURS, TOPICS, class_folders, remarks, swatch, swatches
from tokenizers import Tokenizer

from srcis import Classifier, Models, SrcisError
from srcis.estimator import SrcisClassifier


def run(file, inputs):
    """As the manual has it."""
    session = onnxruntime.InferenceSession(file)
    recorded, feeds = session.get_modelmeta().custom_metadata_map, {}
    for own in json.loads(recorded["inputs"]):
        if "tokenizer" in own:
            tokens = Tokenizer.from_str(own["tokenizer"]).encode_batch(inputs)
            arrays = [[t.ids for t in tokens], [t.attention_mask for t in tokens]]
        else:
            arrays = [[image.resize((own["resize"],) * 2, own["resample"]) for image in inputs]]
        feeds |= dict(zip(own["names"], map(np.array, arrays), strict=True))
    return json.loads(recorded["labels"]), session.run(None, feeds)[0]


@pytest.mark.parametrize("every", [False, True])
def test_an_exported_image_model_gives_our_probabilities(new, other_vit, srcis, tmp_path, every):
    memory = new(other_backbones=[other_vit], models=Models("cpu", "fp32"), effort=1, steps="views")
    memory.learn(*swatches(COLOURS, spread=60))
    assert srcis("export", "memory", "m.onnx", *["--all-encoders"] * every).status == 0
    for images in ([swatch("red")], swatches(COLOURS, each=2, seed=1, spread=60)[0]):
        labels, probabilities = run("m.onnx", images)
        np.testing.assert_allclose(probabilities, memory.probabilities(images, fast=not every), atol=1e-3)
    assert labels == list(COLOURS) and len(onnxruntime.InferenceSession("m.onnx").get_inputs()) == 1 + every
    assert b"site-packages" not in (content := (tmp_path / "m.onnx").read_bytes()) and b"pytest" not in content


def test_an_exported_text_model_takes_any_length(tmp_path, bert):
    desk = Classifier(tmp_path / "desk", backbone=bert, features=96, models=Models("cpu", "fp32"))
    desk.learn(*remarks(TOPICS, stray=0.5))
    desk.export(tmp_path / "m.onnx")
    for texts in (["owl"], remarks(TOPICS, each=2, seed=1)[0]):
        np.testing.assert_allclose(run(tmp_path / "m.onnx", texts)[1], desk.probabilities(texts, fast=True), atol=1e-3)
    with pytest.raises(SrcisError, match="does not end in"):
        desk.export(tmp_path / "desk" / "memory.json")


def test_the_estimator_in_scikit_learn(vit, bert, tmp_path):
    images, labels = swatches(["red", "green", "blue"], each=6, spread=15)
    X, y = np.stack(images), np.array([{"red": 10, "green": 2, "blue": 7}[label] for label in labels])
    estimator = SrcisClassifier(backbone=str(vit), fast=True)
    assert cross_val_score(estimator, X, y, cv=3).min() == 1
    estimator.partial_fit(X[:12], y[:12]).partial_fit(X[12:], y[12:], classes=[2, 5, 7, 10])
    assert estimator.classes_.tolist() == [2, 5, 7, 10] and (estimator.predict(X) == y).all()
    probabilities = estimator.predict_proba(X)
    assert np.allclose(probabilities.sum(1), 1) and not probabilities[:, 1].any()
    assert (pickle.loads(pickle.dumps(estimator)).predict_proba(X) == probabilities).all()
    estimator.save(tmp_path / "saved")
    assert Classifier(tmp_path / "saved").classes == {"10": 6, "2": 6, "7": 6}
    assert not hasattr(clone(estimator), "classes_") and estimator.fit(X[:12], y[:12]).classes_.tolist() == [2, 10]
    texts, topics = remarks(TOPICS)
    sorter = SrcisClassifier(str(bert), settings={"features": 64})
    assert cross_val_score(sorter, np.array(texts), topics, cv=2).mean() > 0.7


def test_hugging_face_data_sets(new, tmp_path, bert):
    files = sorted(class_folders(tmp_path / "week", ["blue", "red"], each=3).glob("*/*"))
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["blue", "red"])})
    rows = {"img": [{"bytes": file.read_bytes(), "path": None} for file in files], "label": [0, 0, 0, 1, 1, 1]}
    data = datasets.Dataset.from_dict(rows, features)
    assert new().learn(data).examples == 6 and new().classes == {"blue": 3, "red": 3}
    assert new().learn(tmp_path / "week").skipped == new().learn(data.to_iterable_dataset()).skipped == 6
    assert [p.label for p in new().predict(data, fast=True)] == ["blue"] * 3 + ["red"] * 3
    assert new().evaluate(data, fast=True).accuracy == 1
    with pytest.raises(SrcisError, match="splits train"):
        new().learn(datasets.DatasetDict(train=data))
    with pytest.raises(SrcisError, match="label of #0 is None"):
        new().learn(datasets.Dataset.from_dict(rows | {"label": [-1] * 6}, features))
    texts = datasets.Dataset.from_dict(dict(zip(["sentence", "Topic"], remarks(TOPICS), strict=True)))
    desk = new("desk", backbone=bert, reasoner="none", features=64)
    assert desk.learn(texts, text_column="sentence", label_column="topic").new_classes == tuple(sorted(TOPICS))


def test_pytorch_data_sets(new):
    images, labels = swatches(["red", "blue"], each=4)
    data = torch.utils.data.TensorDataset(
        torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255, torch.tensor([0] * 4 + [1] * 4)
    )
    data.classes = ["red", "blue"]
    new(recipe="paper", generator="none", descriptions=0, lora_rank=2).learn(torch.utils.data.Subset(data, [0, 1, 7]))
    assert new().classes == {"red": 2, "blue": 1}
    assert new("other").learn(torch.utils.data.DataLoader(data, 3)).examples == 8
    assert new("other").learn(images, labels).skipped == 8
    assert [p.label for p in new("other").predict(data, fast=True)] == labels


def test_only_what_a_loader_samples_is_learned_under_each_parts_own_names(new):
    parts = [
        torch.utils.data.TensorDataset(torch.tensor(np.stack(swatches([colour], 4)[0])), torch.zeros(4))
        for colour in ("red", "blue")
    ]
    parts[0].classes, parts[1].classes = np.array(["red", "unused"]), ["blue"]
    sampler = torch.utils.data.SubsetRandomSampler([0, 5, 6])
    for name, options in {"a": {"sampler": sampler}, "b": {"batch_sampler": [[0, 5], [6]]}}.items():
        new(name).learn(torch.utils.data.DataLoader(parts[0] + parts[1], **options))
        assert new(name).classes == {"red": 1, "blue": 2}
