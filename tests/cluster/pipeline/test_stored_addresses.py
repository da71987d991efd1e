"""A run folder may be someone else's, and must not choose where answers go or what runs."""

import json
import shutil

import pytest

from manyvote.cluster.pipeline.revote import revote, vote_together
from manyvote.jobs.errors import InputError
from manyvote.jobs.runs.stored_job import without_stored_trust
from manyvote.jobs.scoring.judges.jobs import judge_job
from manyvote.jobs.spec.loading import load_job
from tests.scored import CODE, judge_server, vote_on


def rows(sample):
    return [{"id": "1", "question": "Colour?", "gold": "blue", "samples": [f"Answer: {sample}"]}]


def test_a_stored_judge_is_asked_nothing_until_its_address_is_typed(on_ray, tmp_path):
    with judge_server(lambda prompt: "Verdict: yes") as server:
        judge = ["answers.grader=judge", f"answers.judge={server.judge}"]
        theirs = vote_on(tmp_path, rows("navy"), *judge, name="theirs").location
        mine = vote_on(tmp_path, rows("azure"), name="mine").location
        server.bodies.clear()
        assert revote(theirs, ["vote.method=length"]).summary["accuracy"] == 1

        address = f"answers.judge.engine.args.base_url={server.url}"
        with pytest.raises(InputError, match=address):
            revote(theirs, ["answers.judge.temperature=0.5"])
        with pytest.raises(InputError, match=address):
            vote_together([theirs, mine], [], tmp_path / "both")
        assert server.bodies == []

        both = vote_together([theirs, mine], [address], tmp_path / "both")
        assert both.summary["sample_accuracy"] == 1
        assert "azure" in server.asked[-1]


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        ({"scores": {"r": {"reward_model": {"model": "r", "base_url": "URL"}}}}, "scores.r.reward"),
        ({"scores": {"j": {"judge": {"engine": {"args": {"base_url": "URL"}}}}}}, "scores.j.judge"),
        ({"scores": {"j": {"judge": "j"}}}, "scores.j.judge.engine.args.base_url"),
    ],
)
def test_nor_is_a_reward_server_or_the_server_that_drew_the_samples(tmp_path, stored, key):
    vote_on(tmp_path, rows("navy"))
    file = tmp_path / "run/run.json"
    manifest, before = json.loads(file.read_text()), (tmp_path / "run/summary.json").read_bytes()
    manifest["job"] |= {"model": "m", "engine": {"name": "openai", "args": {"base_url": "URL"}}}
    manifest["job"] |= stored
    with judge_server(lambda prompt: "5") as server:
        file.write_text(json.dumps(manifest).replace("URL", server.url))
        with pytest.raises(InputError, match=f"only a run folder names.*{key}"):
            revote(str(tmp_path / "run"))
        assert server.bodies == []
    assert (tmp_path / "run/summary.json").read_bytes() == before


@pytest.mark.parametrize("section", ["engine", "answers.judge.engine"])
def test_a_judge_keeps_only_plain_stored_arguments_and_the_typed_ones(section):
    stored = {"dtype": "float16", "worker_extension_cls": "a.B", "logits_processors": ["a:B"]}
    stored |= {"trust_remote_code": True, "hf_overrides": {"auto_map": "a.B"}, "x=1": 2}
    typed = ["answers.judge.engine.args.hf_overrides.rope=2"]
    job = {"model": "m", "data": {"source": "q"}, "engine": {"name": "vllm"}}
    job = load_job(job, ["answers.grader=judge", f"{section}.args={json.dumps(stored)}", *typed])
    job = without_stored_trust(job, typed)
    assert judge_job(job, job.answers.judge).engine.args == {
        "dtype": "float16",
        "hf_overrides": {"rope": 2},
    }


def test_a_members_leave_to_run_programs_does_not_hold_for_the_others(tmp_path):
    def run(name, body):
        row = {"question": "def f(x):\n", "test": "assert f(1) == 2", "samples": [f"    {body}"]}
        return vote_on(tmp_path, [row], *CODE, name=name).location

    members = [run("theirs", "return x + 1"), run("mine", "return 2 * x")]
    assert vote_together(members, [], tmp_path / "a").summary["accuracy"] == 1
    shutil.rmtree(tmp_path / "mine/scores")
    with pytest.raises(InputError, match=r"add answers\.execute=true"):
        vote_together(members, [], tmp_path / "b")
