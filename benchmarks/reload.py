"""A sweep of five checkpoints beside one, from the command's start to its end, on real vLLM.

    python -m benchmarks.reload [--model NAME] [--rounds 3]

The checkpoints are the model with a little noise in every tensor. Each answers two questions with
two short samples, so nearly all the time is loading. Every run's logits are held to a forward pass
of its own checkpoint. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file

import manyvote
from benchmarks.throughput import made_up_questions, timed
from manyvote.jobs.model.files import fetch_weights
from tests.cluster.test_real_engines import assert_logits_are_the_models

CHECKPOINTS, TARGET = 5, 1.5


def save_checkpoint(model: Path, folder: Path) -> None:
    shutil.copytree(model, folder)
    for path in folder.glob("*.safetensors"):
        tensors = load_file(path)
        noisy = {name: t * (1 + 0.02 * torch.randn_like(t)) for name, t in tensors.items()}
        save_file(noisy, path, {"format": "pt"})


def seconds_of(models: str, scratch: Path) -> float:
    out = Path(tempfile.mkdtemp(dir=scratch))
    job = {
        "model": str(scratch / models),
        "data": {"source": str(scratch / "questions.json")},
        "sampling": {"n": 2, "max_tokens": 8},
        "engine": {"name": "vllm", "args": {"dtype": "float32"}},
        "workers": {"count": 1},
    }
    (out / "job.json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "manyvote", "run", f"{out}/job.json", "--out", f"{out}/run"]
    seconds = timed(command, out / "log", dict(os.environ))
    runs = [manyvote.open_run(path.parent) for path in out.rglob("run.json")]
    assert len(runs) == len([*scratch.glob(models)])
    for run in runs:
        assert_logits_are_the_models(run)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = fetch_weights(args.model, None, "--model")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "questions.json").write_text(json.dumps(made_up_questions(2)))
        for number in range(CHECKPOINTS):
            save_checkpoint(model, scratch / f"step-{number}")
        rounds = [
            (seconds_of("step-0", scratch), seconds_of("step-*", scratch))
            for _ in range(args.rounds)
        ]
    one, five = map(median, zip(*rounds, strict=True))
    print(f"one checkpoint {one:.1f} s; {CHECKPOINTS} checkpoints {five:.1f} s")
    print(f"{five / one:.2f}× (target: at most {TARGET}×), each with its own logits")
    sys.exit(five / one > TARGET)


if __name__ == "__main__":
    main()
