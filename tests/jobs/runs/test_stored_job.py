"""A run folder may be someone else's, and must not choose what code runs on its samples."""

import sys

import pytest

from manyvote.analysis.simulate.source import open_source
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.errors import InputError
from tests.jobs.results.runs import build_run, says

MARKS = "open('MARK', 'w').close()\ndef read(text): return text\n"


def by_simulate(overrides):
    with open_source("run", overrides) as source:
        return next(source.recordings()).ballots[0].answer


def by_vote(overrides):
    return revote("run", overrides).results()["answer"][0].as_py()


@pytest.fixture(params=[by_simulate, by_vote])
def read_with(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_run(tmp_path / "run", [[says(7, text="touch MARK 7")] * 2], ["7"])
    revote("run")
    modules = set(sys.modules)

    def read(function, *overrides):
        text = (tmp_path / "run/run.json").read_text()
        (tmp_path / "run/run.json").write_text(
            text.replace('"function": null', f'"function": "{function}"')
        )
        return request.param(list(overrides))

    yield read
    for name in {"mine", "run", "run.evil"} & (set(sys.modules) - modules):
        del sys.modules[name]


@pytest.mark.parametrize(
    ("function", "why"),
    [
        ("os:system", "standard library"),
        ("builtins:exec", "standard library"),
        ("subprocess.py:getoutput", "standard library"),
        ("yaml:unsafe_load", "depends on"),
        ("pandas:read_pickle", "depends on"),
        ("manyvote:run", "belongs to manyvote"),
        ("run/evil.py:read", "inside the run folder"),
        ("mine:system", "standard library"),
    ],
)
def test_a_stored_job_loads_nothing_that_is_not_the_users_own(read_with, tmp_path, function, why):
    (tmp_path / "run/evil.py").write_text(MARKS)
    (tmp_path / "mine.py").write_text("from os import system\n")
    with pytest.raises(InputError, match=why):
        read_with(function)
    assert not (tmp_path / "MARK").exists()


def test_the_users_own_function_works_and_is_named_as_it_loads(read_with, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def read(text): return len(text)\n")
    assert read_with("mine:read") == "12"
    assert f"'mine:read', of {tmp_path / 'mine.py'}" in capsys.readouterr().err


@pytest.mark.parametrize(("named", "answer"), [("builtins:len", "12"), ("null", "7")])
def test_the_command_line_may_name_any_function_or_none(read_with, named, answer):
    assert read_with("builtins:len", f"answers.function={named}") == answer
