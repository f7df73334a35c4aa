"""Two real processes under a launcher, against one."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
from safetensors.torch import load_file
from tiny import COLOURS, class_folders, swatches

from srcis import LanguageModel, Models

FACTS = [
    {"prompt": f"Who owns {ship}?", "text": owner} for ship, owner in (("Ajax", "Bo"), ("Orm", "Li"), ("Eos", "Al"))
]
SCRIPT = """
import json, sys
from srcis import Classifier, LanguageModel, Models, SrcisError
vit, llama, facts = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
memory, faults = Classifier("team", backbone=vit, reasoner="none"), []
lessons = [memory.learn(week).examples for week in ("week1", "week2", "week3")]
for data in ("broken", f"only{__import__('os').environ['RANK']}", "absent"):
    try:
        memory.learn(data)
    except SrcisError as error:
        faults.append(str(error))
result = memory.evaluate("test")
LanguageModel("facts", model=llama, epochs=2, batch_size=3, find="numbers", models=Models("cpu", "fp32")).learn(facts)
sys.stdout.write(json.dumps([lessons, faults, result.per_class, result.ece]) + "\\n")
"""


def torchrun(folder, *arguments):
    port = "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *port, "--nproc-per-node", "2", *map(str, arguments)]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_two_processes_give_the_result_of_one(new, vit, llama, tmp_path):
    weeks = {"week1": (list(COLOURS)[:3], 7), "week2": (list(COLOURS)[2:], 5), "week3": (["red"], 1)}
    for seed, (week, (colours, each)) in enumerate(weeks.items()):
        new(reasoner="none").learn(class_folders(tmp_path / week, colours, each, seed))
    for seed, name in enumerate(("test", "broken", "only0", "only1"), 5):
        class_folders(tmp_path / name, ["red", "green", "blue"], 3, seed, spread=60)
    (tmp_path / "broken" / "blue" / "1.png").write_bytes(b"no")
    (tmp_path / "job.py").write_text(SCRIPT)

    first, second = map(json.loads, torchrun(tmp_path, "job.py", vit, llama, json.dumps(FACTS)).splitlines())
    lessons, faults, per_class, ece = first
    assert first == second and lessons == [21, 20, 1]
    assert [words in fault for words, fault in zip(("1.png", "same data", "not exist"), faults, strict=True)] == [
        True
    ] * 3
    images, alone = swatches(COLOURS, seed=9, spread=60)[0], new().evaluate(tmp_path / "test")
    np.testing.assert_allclose(new("team").probabilities(images), new().probabilities(images), atol=2e-3)
    assert per_class == alone.per_class and abs(ece - alone.ece) < 1e-3
    assert new("team").classes == new().classes and len(new("team").info()["history"]) == 3

    settings = {"model": llama, "epochs": 2, "batch_size": 3, "find": "numbers", "models": Models("cpu", "fp32")}
    LanguageModel(tmp_path / "alone", **settings).learn(FACTS)
    ours, theirs = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("alone", "facts"))
    assert sum((ours[name] - theirs[name]).norm() for name in ours) < 0.01 * sum(
        ours[name].norm() for name in ours if "lora_B" in name
    )


def test_the_command_speaks_once(vit, tmp_path):
    class_folders(tmp_path / "week", ["red", "blue"], 3)
    assert torchrun(tmp_path, "-m", "srcis", "learn", "shop", "week", "--backbone", vit).count("Learned 6 image") == 1


def test_processes_that_mpi_numbered_are_a_team(vit, tmp_path):
    """As `accelerate launch` starts them on CPUs."""
    class_folders(tmp_path / "week", ["red", "blue"], 3)
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "OMPI_COMM_WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "srcis", "learn", "shop", "week", "--backbone", vit]
    processes = [
        subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | shared | {"OMPI_COMM_WORLD_RANK": rank}, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    first, second = (process.communicate(timeout=300)[0] for process in processes)
    assert b"Learned 6 image" in first and not second and [process.returncode for process in processes] == [0, 0]
