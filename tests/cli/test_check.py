"""`manyvote check`, as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from tokenizers import Tokenizer

from manyvote.cli.running.check import check as command
from manyvote.jobs.errors import InputError
from tests.models import tiny_llama


def check(*arguments, **environment):
    line = [sys.executable, "-m", "manyvote", "check", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.model
def test_it_sizes_a_job_from_a_model_with_no_weights(tmp_path):
    model = tmp_path / "model"
    shutil.copytree(tiny_llama(), model, ignore=shutil.ignore_patterns("*.safetensors"))
    texts = ["Two plus two?", "word " * 1000, "word " * 2000]
    source = save(tmp_path / "q.jsonl", [{"question": t, "answer": "So\n#### 4"} for t in texts])
    done = check(
        "gsm8k", f"model={model}", f"data.source={source}", "prompt.chat=false",
        "prompt.user={question}", "sampling.n=3", "sampling.max_tokens=100", "--json",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    lengths = [len(Tokenizer.from_file(f"{model}/tokenizer.json").encode(t).ids) for t in texts]
    assert (result["first"]["prompt"], result["first"]["normalised_gold"]) == (texts[0], "4")
    assert (result["questions"], result["prompt_tokens"]) == (3, sum(lengths))
    assert (result["too_long"], result["shortened"], result["samples"]) == (1, 1, 6)
    assert result["max_generated_tokens"] == 3 * (100 + 1024 - lengths[1])
    assert "data.gold=answer" in done.stderr and "has no weights" in done.stderr


@pytest.mark.model
@pytest.mark.parametrize("sweep", [{}, {"sweep": {"sampling.n": [1, 2]}}], ids=["job", "sweep"])
def test_a_template_argument_that_a_run_only_warns_of_fails_it(tmp_path, sweep):
    source = save(tmp_path / "q.jsonl", [{"question": "Two plus two?", "answer": "4"}])
    job = {"model": str(tiny_llama()), "data": {"source": str(source)}, **sweep}
    import_module("transformers")  # or the command would keep torch out of this process
    with pytest.raises(InputError, match="effort has no effect"):
        command(str(save(tmp_path / "job.json", [job])), ["prompt.chat_template_kwargs.effort=1"])


def test_it_shows_a_files_text_as_text_in_any_locale(tmp_path):
    question = "\x1b[2J[bold]몇? é 🙂"
    source = save(tmp_path / "s.jsonl", [{"question": question, "samples": ["a", "b"]}])
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = check("demo", "engine.name=replay", f"data.source={source}", **plain)
    assert done.returncode == 0, done.stderr
    assert "[2J[bold]" in done.stdout and "\x1b" not in done.stdout
    done = check("demo", "engine.name=replay", f"data.source={source}", "--json", **plain)
    assert json.loads(done.stdout)["first"]["question"] == question


@pytest.mark.parametrize(
    ("override", "said"),
    [("sampling.topp=1", "sampling.top_p"), ("data.source=gone.csv", "gone.csv does not exist")],
)
def test_bad_input_exits_2_with_one_message(override, said):
    done = check("demo", override)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr and len(done.stderr.splitlines()) == 1
