"""Dummy secrets are planted in a sweep, and every name and byte that it writes is searched."""

import json
import shutil

import pytest

from manyvote.cluster.deploy.submit.bundle import JOB_FILE, Bundle
from manyvote.cluster.sweep.cells import planned
from manyvote.cluster.sweep.grid import grid_of, load_grid
from manyvote.cluster.sweep.order import order_cells
from manyvote.cluster.sweep.renaming import rename_leaking_cells
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.spec import Job
from manyvote.jobs.store.manifest import Manifest, read_manifest, write_manifest
from manyvote.jobs.store.storage.folder import Folder
from tests.deployed import command
from tests.scored import judge_server, write
from tests.servers import Refusal

MARK = "PLANTED"
JOB = {"model": "m", "data": {"source": "q.csv"}, "engine": {"name": "openai"}}


def cells(axes):
    return grid_of(JOB | {"sweep": axes}).cells()


def names(axes):
    return [cell.name for cell in cells(axes)]


def leaks(folder):
    paths = [path for path in folder.rglob("*") if MARK in path.name]
    return paths + [p for p in folder.rglob("*") if p.is_file() and MARK.encode() in p.read_bytes()]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("engine.args.api_key", "KEY"),
        ("engine.args.headers.X-Team", "KEY"),
        ("engine.args.headers", {"Authorization": "Bearer KEY"}),
        ("engine.args", {"api_key": "KEY", "base_url": "http://h"}),
        ("engine", {"args": {"base_url": "http://h/v1?session=KEY"}}),
        ("engine.args.base_url", "me:KEY@h/v1"),
        ("answers.judge", {"model": "j", "engine": {"args": {"api_key": "KEY"}}}),
        ("scores.r.reward_model", {"model": "r", "base_url": "https://KEY@h/v1"}),
        ("data.source", "s3://me:KEY@bucket/q.csv"),
        ("prompt.examples.source", "s3://me:KEY@bucket"),
        ("cases", {"engine": {"args": {"hf_token": "KEY"}}}),
    ],
)
def test_cells_that_differ_in_a_secret_have_their_own_names_without_it(key, value):
    values = [json.loads(json.dumps(value).replace("KEY", f"{MARK}{n}")) for n in range(3)]
    found = cells({key: values})
    assert len({cell.name for cell in found}) == 3
    assert MARK not in json.dumps([planned(cell) for cell in found])


def test_a_renewed_key_keeps_its_cell_and_another_route_does_not():
    def url(query):
        return {"engine.args.base_url": [f"http://me:{query[-1]}@h/v1?{query}"]}

    assert names(url("code=A")) == names(url("code=B")) == ["base_url-http-h-v1-code"]
    assert names({"engine.args.api_key": ["A"]}) == names({"engine.args.api_key": ["B"]})
    assert names(url("deployment=A")) != names(url("deployment=B"))
    routes = {"engine.args.headers.X-Provider": ["a", "b"]}
    assert names(routes) == names({"engine.args.headers.X-Provider": ["b", "a"]})[::-1]
    families = order_cells((cell, EngineConfig.of(cell.job)) for cell in cells(routes))
    assert [len(family.drawing) for family in families] == [1, 1]


def test_a_cell_named_after_its_key_is_renamed_also_from_a_shipped_sweep(tmp_path):
    bundle = Bundle(1000)
    bundle.add_grid(grid_of(JOB | {"sweep": {"engine.args.api_key": [f"{MARK}1", f"{MARK}2"]}}))
    (tmp_path / JOB_FILE).write_bytes(bundle.files[JOB_FILE])
    out, old_names = Folder(tmp_path / "out"), [f"api_key-{MARK}1", f"api_key-{MARK}2"]
    for number, name in enumerate(old_names):
        job = Job(name=name, **JOB)
        manifest = Manifest(
            created="",
            job=job,
            kind="number",
            answers=AnswerFormat("number"),
            questions=number,
            part_rows=1,
        )
        write_manifest(out.child(name), manifest)
        out.write_bytes(f"{name}/logs/1-driver.log", f"{name} at http://h?k={MARK}".encode())
    listed = {"axes": {"engine.args.api_key": "***"}, "state": "complete"}
    rows = [{"cell": name, "series": name, "location": f"/r/{name}"} | listed for name in old_names]
    out.write_json("tick.json", {"cells": rows})
    out.write_bytes("api_key-2/status.json", b"{}")  # as after a move, file by file, that was cut

    rename_leaking_cells(out, load_grid(str(tmp_path / JOB_FILE)).cells())
    assert [name for name in out.folders() if name != "staging"] == ["api_key", "api_key-2"]
    second = read_manifest(out.child("api_key-2"))
    assert (second.questions, second.job.name) == (1, "api_key-2")
    assert out.read_bytes("api_key/logs/1-driver.log") == b"api_key at http://h?k=***"
    row = {"cell": "api_key", "series": "api_key", "location": "/r/api_key"} | listed
    assert out.read_json("tick.json")["cells"][0] == row


def test_no_secret_is_written_or_printed_and_an_old_name_draws_nothing_again(on_ray, tmp_path):
    def answer(prompt):
        if "refuse" in prompt:  # a server may quote what it was sent
            return Refusal(400, f"Bad {MARK}-query-value, {MARK}-header-value, {MARK}-key-value")
        return "Verdict: yes" if "Verdict:" in prompt else "The answer is 8."

    rows = [{"question": text, "gold": "7"} for text in ("Add.", "Please refuse.")]
    with judge_server(answer) as server:
        url = server.url.replace("//", f"//me:{MARK}-password@") + f"?pass={MARK}-query-value"
        args = {"base_url": url, "api_key": f"{MARK}-key-value"}
        args["headers"] = {"X-Team": f"Token {MARK}-header-value"}
        judge = {"model": "j", "engine": {"args": args}}
        sweep = JOB | {
            "data": {"source": write(tmp_path / "q.jsonl", rows)},
            "sampling": {"n": 1},
            "answers": {"grader": "judge", "judge": judge},
            "sweep": {"engine.args": [args]},
        }
        (file := tmp_path / "sweep.json").write_text(json.dumps(sweep))
        out, (cell,) = tmp_path / "out", load_grid(str(file)).cells()
        done = [command("check", file, "--json"), command("run", file, "--out", out, "--json")]
        assert json.loads(done[-1].stdout)["cells"][0]["state"] == "complete"
        assert leaks(out) == []

        old_name = f"args-api_key-{MARK}-key-value"
        shutil.move(out / cell.name, out / old_name)
        for listing in (out / "cells.json", out / "sweep.json"):
            listing.write_text(listing.read_text().replace(cell.name, old_name))
        server.asked.clear()
        done += [command("run", file, "--out", out), command("table", out, "--json")]
        assert all("refuse" in prompt for prompt in server.asked)
    assert (out / cell.name / "summary.json").exists()
    assert leaks(out) == []
    assert not [each for each in done if MARK in each.stdout + each.stderr]
