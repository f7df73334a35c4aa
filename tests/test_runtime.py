import os
import subprocess
import sys

import pytest
import torch
from tiny import TOPICS, remarks, save_bert

from srcis import Classifier, Models, Settings
from srcis.data.texts import Text
from srcis.models.kernels import FrozenLinear, integer

pytestmark = pytest.mark.skipif(Models("cpu").runtime.precision != "int8", reason="int8 needs x86 with AVX2")


@pytest.mark.parametrize("seed", range(5))
def test_int8_products_and_gradients_are_near_exact_at_any_scale(seed):
    torch.manual_seed(seed)
    layer = torch.nn.Linear(96 + seed, 40, bias=seed % 2).requires_grad_(False)
    rows = (torch.randn(7, 96 + seed) * 10.0 ** torch.arange(-3, 4)[:, None]).requires_grad_()
    quick, slope = FrozenLinear(layer, integer), torch.randn(7, 40)
    results = [forward(rows) for forward in (layer, quick.forward)]
    for exact, ours in (results, [torch.autograd.grad(result, rows, slope)[0] for result in results]):
        assert ((exact - ours).norm(dim=1) < 0.03 * exact.norm(dim=1)).all()
    assert torch.equal(torch.cat([quick.forward(row[None]) for row in rows.detach()]), results[1])
    assert quick.forward(torch.zeros(1, 96 + seed)).isfinite().all()


def test_rows_that_changed_in_place_are_rounded_again():
    product, rows = integer(torch.eye(8), None), torch.ones(1, 8)
    product(rows)
    torch.testing.assert_close(product(rows.neg_()), rows)


def test_a_cpu_with_only_avx2_does_not_overflow():
    script = """
import torch
from srcis import Models
from srcis.models.kernels import integer
runtime = Models("cpu").runtime
least = integer(torch.ones(64, 256), None)(torch.ones(9, 256)).min()
print(runtime.precision, runtime.dtype, runtime.compiles, round(float(least)))
"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    said = subprocess.check_output([sys.executable, "-c", script], env=limited, text=True)
    assert said == "int8 torch.float32 False 256\n"


def test_a_text_memory_serves_at_every_precision(tmp_path, bert):
    Classifier(tmp_path, backbone=bert, features=64).learn(*remarks(["fruit", "birds"]))
    for precision in ("fp32", "bf16", "fp16", "int8"):
        desk = Classifier(tmp_path, models=Models("cpu", precision))
        assert desk.evaluate(*remarks(["fruit", "birds"], seed=1)).accuracy > 0.9


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_texts_of_all_lengths_share_a_call_and_see_only_themselves(tmp_path, kind):
    settings = Settings.of({"inputs": "texts", "backbone": save_bert(tmp_path, kind=kind, initializer_range=0.2)})
    exact, quick = (Models("cpu", precision).encoder(settings) for precision in ("fp32", "int8"))
    words = " ".join(remarks(TOPICS, each=4, stray=0.8)[0]).split()
    texts, calls = [Text(" ".join(words[at : at + 1 + at % 19])) for at in range(40)], []
    quick.network(None).model.encoder.layer[0].register_forward_hook(lambda *_: calls.append(None))
    together = torch.stack(list(quick.embed(texts)))
    assert len(calls) == 1
    assert torch.equal(together, torch.stack([next(quick.embed([text])) for text in texts]))
    assert torch.cosine_similarity(together, torch.stack(list(exact.embed(texts))), dim=2).min() > 0.995
