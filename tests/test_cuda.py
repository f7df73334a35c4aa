from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import COLOURS, swatches

from srcis import Models, Settings
from srcis.data.images import Picture
from srcis.models.lora import Factors, moved

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
PAPER = {"recipe": "paper", "generator": "none", "descriptions": 0}


@pytest.mark.parametrize(("precision", "gap"), [("fp32", 0.005), ("bf16", 0.1), ("fp16", 0.02)])
def test_answers_are_the_cpus_and_do_not_depend_on_neighbours(new, precision, gap):
    cpu, card = new(models=Models("cpu", "fp32")), new(models=Models("cuda", precision))
    cpu.learn(*swatches(COLOURS))
    images = swatches(COLOURS, each=25, seed=1)[0]
    together = card.probabilities(images, fast=True)
    assert together == pytest.approx(cpu.probabilities(images, fast=True), abs=gap)
    assert card.predict(images, fast=True) == [card.predict(image, fast=True) for image in images]


def test_replayed_steps_have_the_cpus_gradients(vit):
    """The factors and the images differ in each step, and the third has another shape."""
    encoders = [Models(device, "fp32").encoder(Settings.of({"backbone": vit})) for device in ("cpu", "cuda")]
    networks = [encoder.trainable(4, (), 0) for encoder in encoders]
    for step, each in enumerate((2, 2, 1, 2)):
        torch.manual_seed(step)
        pixels = [encoders[0].prepared(Picture(image, "")) for image in swatches(COLOURS, each, step)[0]]
        start = {name: Factors(a, torch.randn_like(b) / 10) for name, (a, b) in networks[0].blank().items()}
        slope, results = torch.randn(len(pixels), 2, 32), []
        for encoder, network in zip(encoders, networks, strict=True):
            adapter = moved(start, network.device, trainable=True)
            (features := network(encoder.collated(pixels), adapter)).backward(slope)
            results.append((features, torch.cat([f.grad.flatten().cpu() for pair in adapter.values() for f in pair])))
        for exact, ours in zip(*results, strict=True):
            assert (exact - ours).norm() < 0.005 * exact.norm()


def test_predictions_on_any_stream_go_on_while_lessons_record_their_graphs(new):
    classifier, images = new(models=Models("cuda")), swatches(COLOURS, each=12, seed=1)[0]
    classifier.learn(*swatches(COLOURS))
    expected = [classifier.predict(images[start:], fast=True) for start in range(4)]

    def predicting(start):
        with torch.cuda.stream(torch.cuda.Stream() if start % 2 else None), torch.inference_mode():
            while not lessons.done():
                assert classifier.predict(images[start:], fast=True) == expected[start]

    def learning():
        for index in range(6):
            other = new(f"other {index}", models=Models("cuda"), **PAPER)
            other.learn(*swatches(COLOURS))
            assert other.evaluate(*swatches(COLOURS, seed=1), fast=True).accuracy > 0.8

    with ThreadPoolExecutor(5) as pool:
        lessons = pool.submit(learning)
        list(pool.map(predicting, range(4)))
        lessons.result()
