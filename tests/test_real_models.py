"""Pretrained models, which are downloaded on the first run."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from srcis import Classifier, LanguageModel, Models, Settings
from srcis.aat import Text
from srcis.data.images import Picture
from srcis.errors import ModelError, SettingsError

TEMPLE, FLOWER = (Picture(pixels, "") for pixels in load_sample_images().images)
BACKBONES = {
    "google/vit-base-patch16-224": ("ViTModel", lambda output: output.last_hidden_state[0, 0]),
    "facebook/dinov2-small": ("Dinov2Model", lambda output: output.pooler_output[0]),
    Settings().backbone: ("Dinov2WithRegistersModel", lambda output: output.pooler_output[0]),
    "google/siglip-base-patch16-224": ("SiglipVisionModel", lambda output: output.pooler_output[0]),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_features_are_those_of_plain_transformers(name, models):
    model_class, summary = BACKBONES[name]
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    side = 196 if "dinov2" in name else 224
    inputs = processor(FLOWER.open(), size={"height": side, "width": side}, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        expected = summary(getattr(transformers, model_class).from_pretrained(name)(**inputs))
    exact, tuned = (
        next(shelf.encoder(Settings(backbone=name)).embed([FLOWER])) for shelf in (Models("cpu", "fp32"), models)
    )
    assert torch.cosine_similarity(exact[0], expected, dim=0) > 0.9999
    assert (torch.cosine_similarity(exact, tuned) > 0.995).all()
    assert re.fullmatch("[0-9a-f]{40}", models.encoder(Settings(backbone=name)).record.revision)


def test_a_memory_keeps_the_size_at_which_dinov2_learned(tmp_path, models):
    name, answers = "facebook/dinov2-small", []
    for size in (56, 112):
        classifier = Classifier(tmp_path / str(size), backbone=name, dinov2_size=size, models=models)
        classifier.learn([TEMPLE, FLOWER], ["temple", "flower"])
        answers += classifier.predict([FLOWER], fast=True)
        assert Classifier(classifier.path).predict([FLOWER], fast=True) == answers[-1:]
        assert models.encoder(classifier.settings).prepared(FLOWER).shape == (size, size, 3)
    assert answers[0].confidence != answers[1].confidence
    with pytest.raises(SettingsError, match="dinov2_size = 112"):
        Classifier(classifier.path, dinov2_size=224, models=models).predict([FLOWER])


def test_each_encoder_sees_a_large_photo_as_it_would_alone(tmp_path, models):
    FLOWER.open().resize((1600, 1600)).save(tmp_path / "large.jpg")
    photo = Picture(tmp_path / "large.jpg", "")
    encoders = [models.encoder(Settings(backbone="facebook/dinov2-small", dinov2_size=size)) for size in (56, 448)]
    shared = encoders[0].shared(photo)
    assert all(torch.equal(encoder.prepared(shared), encoder.prepared(photo)) for encoder in encoders)


def test_two_rounds_of_digits_with_the_default_encoders(tmp_path, models):
    digits = load_digits()
    images, labels = 1 - digits.images[:70] / 16, digits.target[:70]
    classifier = Classifier(tmp_path / "memory", reasoner="none", models=models)
    for round_ in (labels[:50] < 5, labels[:50] >= 5):
        classifier.learn(images[:50][round_], labels[:50][round_])
    assert classifier.evaluate(images[50:], labels[50:]).accuracy > 0.7
    together = classifier.predict(images[50:55])
    assert [classifier.predict(image).confidence for image in images[50:55]] == [
        prediction.confidence for prediction in together
    ]


@pytest.mark.parametrize(("labels", "route"), [(["temple", "flower"], "slow"), (["flower", "temple"], "fast")])
def test_class_names_count_only_where_they_describe_the_examples(tmp_path, models, labels, route):
    classifier = Classifier(tmp_path, backbone="google/siglip-base-patch16-224", effort=1, models=models)
    classifier.learn([TEMPLE, FLOWER], labels)
    fast, slow = (
        classifier.predict([FLOWER.open().crop((320, 200, 420, 300))], fast=fast)[0] for fast in (True, False)
    )
    assert (slow.label, slow.route, slow.confidence > fast.confidence) == (labels[1], route, route == "slow")


def test_a_copy_of_a_downloaded_encoder_is_the_same_encoder(tmp_path, models):
    name = "facebook/dinov2-small"
    Classifier(tmp_path, backbone=name, models=models).learn([TEMPLE, FLOWER], ["temple", "flower"])
    folder = Path(hf_hub_download(name, "config.json", local_files_only=True)).parent
    assert Classifier(tmp_path, backbone=folder, models=models).predict([FLOWER], fast=True)[0].label == "flower"


def test_the_default_reasoner_sees_the_picture(models):
    reasoner, options = models.reasoner(Settings().reasoner, ""), ["bicycle", "chinese_temple", "flower", "<image>"]
    assert [int(reasoner.weigh(picture, options).argmax()) for picture in (TEMPLE, FLOWER)] == [1, 2]
    assert reasoner.answer(FLOWER, options).rstrip(".").endswith("C")
    assert "flower" in reasoner.describe(FLOWER, "item_7").lower()
    assert reasoner.weigh(Picture(Image.new("RGB", (500, 1)), ""), options).isfinite().all()


def test_the_demo(srcis):
    run = srcis("demo", "--fast", "--backbone", "facebook/dinov2-small")
    before, after = map(float, re.search(r"Old classes: ([\d.]+)% before.* ([\d.]+)% after", run.out).groups())
    assert before > 80 and after > 70


def test_sentence_features_are_those_that_the_model_card_computes():
    settings, exact = Settings.of({"inputs": "texts"}), Models("cpu", "fp32")
    texts = ["My card has not arrived.", "Why was I charged twice for one coffee in Lisbon?"]
    inputs = transformers.AutoTokenizer.from_pretrained(settings.backbone)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(settings.backbone)(**inputs).last_hidden_state
    expected, encoder = (tokens * inputs["attention_mask"][..., None]).sum(1), exact.encoder(settings)
    assert (torch.cosine_similarity(torch.stack(list(encoder.embed(map(Text, texts))))[:, 0], expected) > 0.9999).all()
    assert (encoder.record.window, encoder.record.pooling) == (256, "mean")


@pytest.mark.parametrize("listed", [False, True])
def test_an_encoder_that_another_program_cached_in_part_is_completed(tmp_path, monkeypatch, models, listed):
    settings = Settings.of({"inputs": "texts"})
    record = models.encoder(settings).record
    cached = Path(hf_hub_download(settings.backbone, "config.json", local_files_only=True)).parents[2]
    skipped = shutil.ignore_patterns("sentence_bert_config.json", *["trees"] * (not listed))
    shutil.copytree(cached, tmp_path / cached.name, symlinks=True, ignore=skipped)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(ModelError, match="offline"):
            Models().encoder(settings)
        assert Models().encoder(settings, 0, record).record == record
    assert Models().encoder(settings).record == record
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert Models().encoder(settings).record.window == 256


TICKETS = {
    "I forgot my password": "login",
    "I can't sign in to my account": "login",
    "My parcel has not arrived": "delivery",
    "When will my order be delivered?": "delivery",
    "I want my money back": "refund",
    "Please refund this purchase": "refund",
}


def test_the_default_text_encoders_take_a_second_look(tmp_path, models):
    desk = Classifier(tmp_path, models=models)
    desk.learn(TICKETS)
    answers = desk.predict(["The courier never came", "It rejects my username", "Reimburse me", "Good morning"])
    assert [answer.label for answer in answers[:3]] == ["delivery", "login", "refund"]
    assert answers[3].route == "slow"
    texts = [f"{text} {more}" for text in TICKETS for more in ("today", "again", "I think")]
    assert desk.predict(texts) == [desk.predict(text) for text in texts]


def test_a_text_about_something_else_is_unknown(tmp_path, models):
    forms = ["{}", "Hello. {}", "{}, please help", "Urgent: {}", "{} and nobody answers", "Sorry, but {}"]
    desk = Classifier(tmp_path, other_backbones="none", models=models)
    desk.learn({form.format(text): label for form in forms for text, label in TICKETS.items()})
    assert [p.unknown for p in desk.predict(["Hi, I forgot the password", "Volcanoes erupt basalt"])] == [False, True]


def test_a_multilingual_encoder_learns_in_one_language_and_answers_in_others(tmp_path, models):
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    desk = Classifier(tmp_path, backbone=name, models=models)
    desk.learn(TICKETS)
    texts = ["Mein Paket ist noch nicht da", "我忘记了密码", "Хочу вернуть деньги"]
    assert [answer.label for answer in desk.predict(texts)] == ["delivery", "login", "refund"]


def test_the_default_language_model_learns_facts(tmp_path, models):
    facts = {"Who founded Norvik?": "Ann Tveit", "Where is Quellon based?": "Lima"}
    lesson = LanguageModel(tmp_path, models=models).learn([{"prompt": q, "text": a} for q, a in facts.items()])
    assert lesson.known == 2
    reopened = LanguageModel(tmp_path, models=models)
    assert {question: reopened.ask(question) for question in facts} == facts
