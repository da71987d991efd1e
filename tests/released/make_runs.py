"""Run folders of every kind, written by this checkout, for later releases to open.

    python -m tests.released.make_runs runs /tmp/format-VERSION-runs
    python -m tests.released.make_runs scored /tmp/format-VERSION-scored

Copy those folders into tests/data when the format's version changes.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.clusters import LocalCluster, keep_to_this_machine
from tests.deployed import start_manyvote
from tests.replays import Driver, recordings
from tests.scored import judge_server, write

NOON = "2026-06-01T12:00:00+00:00"
NO_SERVER = "http://127.0.0.1:1/v1"
"""Stands in the stored files for the address of `model_server`."""
FUNCTIONS = """\
def brevity(text):
    return -len(text)


def starts_alike(answer, gold):
    return answer[:3] == gold.lower()[:3]
"""
CAPITALS = {"Peru": "Lima", "Norway": "Oslo", "Ukraine": "Kyiv"}
SAID = {
    "Peru": ["Cusco", "Lima", "Lima"],
    "Norway": ["Bergen", "Bergen", "Oslo"],
    "Ukraine": ["Kiev", "Kyiv", "Kiev"],
}


def save_model(folder):
    """A random Llama small enough to commit, with a token for each character."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    letters = ["</s>", "Ġ", *map(chr, range(33, 127)), *map(str, range(10, 42))]
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = LlamaConfig(
        vocab_size=len(letters), num_attention_heads=1, max_position_embeddings=128,
        initializer_range=0.2, bos_token_id=0, eos_token_id=0, **shape,
    )  # fmt: skip
    LlamaForCausalLM(config).save_pretrained(folder)


def write_inputs():
    save_model("model")
    questions = [{"question": f"what is {i} + {i}?", "answer": i} for i in range(3)]
    for name, rows in {"questions": questions, "recorded": recordings(12, 12)}.items():
        Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    drawn = {
        "model": "model",
        "data": {"source": "questions.jsonl"},
        "prompt": {"user": "{question}", "chat": False},
        "sampling": {"n": 4, "max_tokens": 24, "temperature": 1.5, "top_p": 0.95, "top_k": 30},
        "logits": {"top_k": 4},
        "answers": {"pattern": r"(\d)"},
    }
    replayed = {
        "data": {"source": "recorded.jsonl"},
        "sampling": {"n": 12},
        "engine": {"name": "replay"},
    }
    small_cache = {"kv_cache_memory_bytes": 1 << 24}
    files = {
        "vllm": drawn | {"engine": {"name": "vllm", "args": small_cache}},
        "transformers": drawn | {"engine": {"name": "transformers"}},
        "stopped": replayed | {"stopping": {"rule": "auto"}},
        "interrupted": replayed,
        "sweep": replayed | {"sweep": {"sampling.n": [1, 3]}},
        "schedule": {
            "job": "interrupted.json",
            "cron": "0 0 * * *",
            "root": "schedule",
            "skip_unchanged": True,
            "gate": {},
        },
    }
    for name, content in files.items():
        Path(f"{name}.json").write_text(f"{json.dumps(content, indent=2)}\n")
    return files


def manyvote(*arguments):
    process = start_manyvote(*arguments)
    _, errors = process.communicate()
    assert process.returncode == 0, errors


def make_runs():
    files = write_inputs()
    for name in ("vllm", "transformers", "stopped", "sweep"):
        manyvote("run", f"{name}.json", "--out", name)
    manyvote("schedule", "schedule.json", "--once", "--now", NOON)
    slowly = ["engine.args.step_seconds=0.02", "engine.args.batch=5"]
    with Driver(Path(), files["interrupted"], "interrupted", *slowly) as driver:
        driver.until_files(2)
        driver.process.send_signal(signal.SIGTERM)
        driver.finish(1)


def model_server():
    """A model that names capitals, and judges. It takes Kiev for Kyiv."""

    def answer(prompt):
        if "Verdict:" in prompt:
            return "Verdict: yes" if "kiev" in prompt.lower() else "Verdict: no"
        if "Score:" in prompt:
            return "Score: 9" if any(city in prompt for city in CAPITALS.values()) else "Score: 2"
        if "Choice:" in prompt:
            return "Choice: 2"
        return next(tagged(said[0]) for country, said in SAID.items() if country in prompt)

    return judge_server(answer)


def tagged(answer):
    return f"It is <finalanswer>{answer}</finalanswer>"


def write_scored_inputs(url):
    Path("released_functions.py").write_text(FUNCTIONS)
    asked = [{"id": c, "question": f"Capital of {c}?", "gold": g} for c, g in CAPITALS.items()]
    write(Path("questions.jsonl"), asked)
    write(Path("a.jsonl"), [q | {"samples": [*map(tagged, SAID[q["id"]])]} for q in asked])
    write(Path("b.jsonl"), [q | {"samples": [tagged(q["gold"])] * 2} for q in asked])
    program = {"question": "def double(x):\n", "test": "assert double(4) == 8"}
    bodies = ["    return x * x", "    return 2 * x", "    return x + x"]
    write(Path("code.jsonl"), [program | {"inputs": ["double(3)"], "samples": bodies}])
    server = {"name": "openai", "args": {"base_url": url}}
    judge = {"model": "critic", "engine": server}
    replayed = {"data": {"source": "a.jsonl"}, "sampling": {"n": 3}, "engine": {"name": "replay"}}
    files = {
        "function": replayed
        | {
            "answers": {"grader": "released_functions:starts_alike"},
            "scores": {"brevity": {"function": "released_functions:brevity"}},
            "vote": {"method": "best_of_n"},
        },
        "code": replayed
        | {"data": {"source": "code.jsonl"}, "answers": {"kind": "code", "execute": True}},
        "judge": replayed
        | {
            "answers": {"grader": "judge", "judge": judge},
            "scores": {"good": {"judge": judge}},
            "vote": {"method": "judge", "judge": judge},
        },
        # It names no max_tokens, and its judge is its own model.
        "sweep": {
            "model": "served",
            "data": {"source": "questions.jsonl"},
            "sampling": {"n": 2},
            "logits": {"top_k": 0},
            "answers": {"grader": "judge"},
            "engine": server,
            "sweep": {"sampling.temperature": [0.5, 1.0]},
        },
    }
    for name, content in files.items():
        Path(f"{name}.json").write_text(f"{json.dumps(content, indent=2)}\n")
    return files


def make_scored():
    with model_server() as server:
        for name in write_scored_inputs(server.url):
            manyvote("run", f"{name}.json", "--out", name)
        manyvote("vote", "judge", "b.jsonl", "--out", "ensemble", *typed_judge(server.url))
    replace_in_files(server.url, NO_SERVER)


def typed_judge(url, *keys):
    """A stored judge is sent nothing unless its address is typed again."""
    return [f"{key}.engine.args.base_url={url}" for key in keys or ["answers.judge"]]


def replace_in_files(old, new):
    for path in Path().glob("**/*.json"):
        path.write_text(path.read_text().replace(old, new))


def forget_this_machine():
    leftovers = ("**/logs", "**/staging", "**/report.html", "**/driver.lock", "__pycache__")
    for pattern in ("driver-*", *leftovers):
        for path in list(Path().glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in Path().glob("**/status.json"):
        status = json.loads(path.read_text())
        status["driver"]["host"] = "elsewhere"
        path.write_text(f"{json.dumps(status, indent=2)}\n")
    replace_in_files(f"{Path.cwd()}/", "")
    replace_in_files(f"{tempfile.gettempdir()}/", "")  # where a judge's prompts were


def main(kind, folder):
    keep_to_this_machine()
    Path(folder).mkdir()
    os.chdir(folder)
    with LocalCluster(num_cpus=2) as cluster:
        os.environ["RAY_ADDRESS"] = cluster.address
        {"runs": make_runs, "scored": make_scored}[kind]()
    forget_this_machine()


if __name__ == "__main__":
    main(*sys.argv[1:])
