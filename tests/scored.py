"""Recorded samples for scores: a file of them, a vote on it, and what each sample got."""

import json
import uuid
from contextlib import contextmanager

from manyvote.cluster.pipeline.revote import revote
from tests.servers import Server, end, is_probe, text

CODE = ("answers.kind=code", "answers.execute=true")


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def vote_on(folder, rows, *overrides, name="run"):
    return revote(write(folder / f"{name}.jsonl", rows), overrides, str(folder / name))


def column(run, name):
    return run.results([name])[name].to_pylist()


def scores(run, name, field="value"):
    """By question and sample."""
    return [
        [next((s[field] for s in own if s["name"] == name), None) for own in question]
        for question in column(run, "samples_scores")
    ]


def warned(run, words):
    return any(words in warning for warning in run.summary["warnings"])


def module(folder, source):
    """A module of its own name in `folder`, in which `called()` counts a call."""
    name = f"own_{uuid.uuid4().hex}"
    log = f"open({str(folder / 'calls')!r}, 'a')"
    counter = f"import os\ndef called():\n    print(os.getpid(), file={log})\n"
    (folder / f"{name}.py").write_text(counter + source)
    return name


def calls(folder):
    """The process of each call since the last look."""
    path = folder / "calls"
    found = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return found


@contextmanager
def judge_server(answer):
    """`answer` turns a prompt into a reply, or what `Server` takes.

    `asked` has the prompts, and `judged` their whole requests.
    """

    def reply(body):
        if is_probe(body):
            return None
        server.asked.append(prompt := body["messages"][-1]["content"])
        server.judged.append(body)
        said = server.answer(prompt)
        usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}
        return [text(said), end(), usage] if isinstance(said, str) else said

    with Server() as server:
        server.reply, server.answer, server.asked, server.judged = reply, answer, [], []
        server.judge = json.dumps({"model": "j", "engine": {"args": {"base_url": server.url}}})
        yield server
