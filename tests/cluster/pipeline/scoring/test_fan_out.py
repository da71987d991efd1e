"""Functions, programs and models on real Ray actors."""

import json
import os
import signal
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

import manyvote
from manyvote.cluster.pipeline.revote import revote
from manyvote.cluster.ray.connection import ray_connection
from manyvote.cluster.ray.scoring_actors import _uses_gpus, actor_limit
from manyvote.jobs.scoring.judges.jobs import judge_job
from manyvote.jobs.scoring.pins import resolve_scorers
from manyvote.jobs.scoring.reward import RewardScorer
from manyvote.jobs.scoring.scorers import job_scorers
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.spec.sections.scores import JudgeSpec, RewardModelSpec
from manyvote.workers.engines import select
from manyvote.workers.scorers import check_scorers, load_scorer
from tests.clusters import wait_until
from tests.deployed import end_tree, start_manyvote
from tests.models import tiny_llama
from tests.scored import CODE, calls, column, module, scores, vote_on, warned, write

RANKER, EMBEDDER = "cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
SOURCE = """
import os, re, subprocess, time

def size(text):
    if text.endswith("13"):
        os._exit(1)
    while text.endswith("15"):
        time.sleep(1)
    called()
    return len(text)

def stuck(text):
    called()
    if text.endswith("7") and os.path.exists("hold"):
        subprocess.Popen(["sleep", "600"])
        re.fullmatch("(a+)+b", "a" * 99)  # in C, and holding the GIL
    return 1
"""


def test_work_fans_out_and_only_a_case_that_crashes_or_hangs_fails(on_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {
            "question": "def f():\n",
            "test": f"assert f() == {i}",
            "samples": [f"    return {i}", "    return 0"],
        }
        for i in range(1, 20)
    ]
    monkeypatch.setenv("MANYVOTE_FUNCTION_SECONDS", "3")
    settings = [*CODE, f"scores.s.function={module(tmp_path, SOURCE)}:size"]
    run = revote(write(tmp_path / "s.jsonl", rows), settings, "run", on_ray.address)
    assert column(run, "samples_correct") == [[True, False]] * 19
    assert scores(run, "s")[11:16] == [[13, 12], [None, 12]] * 2 + [[13, 12]]
    assert warned(run, "failed on 2 samples, first on question '12': its process died")
    assert str(os.getpid()) not in calls(tmp_path)

    (elsewhere := tmp_path / "on the driver's path alone").mkdir()
    monkeypatch.syspath_prepend(elsewhere)
    own = module(elsewhere, "def one(text):\n    called()\n    return 1")
    run = revote("run", [f"scores.s.function={own}:one"], None, on_ray.address)
    assert run.summary["scores"]["s"]["scored"] == 38 and len({*calls(elsewhere)}) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_vote_keeps_its_scores_and_the_old_results(tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    run = vote_on(tmp_path, [{"samples": [f"#### {i}" for i in range(5, 9)]}])
    settings = [f"scores.s.function={module(tmp_path, SOURCE)}:stuck"]
    (tmp_path / "hold").touch()
    process = start_manyvote("vote", run.location, *settings)
    try:
        family = psutil.Process(process.pid)
        wait_until(lambda: "sleep" in [child.name() for child in family.children(recursive=True)])
        children = family.children(recursive=True)
        if ending == signal.SIGKILL:  # what is finished is stored though no more arrives
            wait_until(lambda: any(tmp_path.glob("run/scores/s/*.parquet")))
        process.send_signal(ending)
        assert process.wait(30) == (1 if ending == signal.SIGTERM else -ending)
        wait_until(lambda: not any(map(is_alive, children)))
    finally:
        end_tree(process)
    assert manyvote.open_run(run.location).summary == run.summary
    (tmp_path / "hold").unlink()
    assert len(calls(tmp_path)) == 3
    assert scores(revote(run.location, settings), "s") == [[1] * 4] and len(calls(tmp_path)) == 2


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("workers", "cluster_has_gpus", "expected"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"max_count": 4}, False, True),
        ({"gpus": 0}, True, False),
    ],
)
def test_a_model_waits_for_an_autoscalers_gpu(monkeypatch, workers, cluster_has_gpus, expected):
    monkeypatch.setattr(select, "find_spec", lambda name: True)
    monkeypatch.setattr(select, "is_cpu_vllm", lambda: False)
    job = load_job({"engine": {"name": "replay"}, "data": {"source": "q"}, "workers": workers})
    assert _uses_gpus(job, cluster_has_gpus) == expected


@pytest.mark.model
def test_a_reward_model_and_embeddings_match_plain_forward_passes(on_ray, tmp_path):
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    question = "What is the capital of France?"
    replies = ["I like trains.", "Paris is France's capital.", "It is Paris.", "Lyon " * 900]
    rows = [{"question": question, "samples": [f"<think>Hm.</think>{reply}" for reply in replies]}]
    settings = [
        "answers.kind=free",
        f"scores.rm.reward_model={RANKER}",
        f"vote.embedding_model={EMBEDDER}",
    ]
    with ray_connection():
        run = vote_on(tmp_path, rows, *settings)

    tokenizer = AutoTokenizer.from_pretrained(RANKER)
    ranker = AutoModelForSequenceClassification.from_pretrained(RANKER)
    embedder = AutoModel.from_pretrained(EMBEDDER)
    with torch.no_grad():
        rewards = [
            ranker(**tokenizer(question, reply, truncation=True, return_tensors="pt")).logits.item()
            for reply in replies
        ]
        inputs = (
            tokenizer(r, truncation=True, max_length=256, return_tensors="pt") for r in replies
        )
        vectors = torch.nn.functional.normalize(
            torch.cat([embedder(**x)[0].mean(1) for x in inputs])
        )
    assert scores(run, "rm") == [pytest.approx(rewards, abs=1e-3)]
    means = ((vectors @ vectors.T).sum(1) - 1) / 3
    assert scores(run, "vote.similarity") == [pytest.approx(means.tolist(), abs=1e-4)]
    assert warned(run, "scores.rm saw only a part of 1 sample")
    assert column(revote(run.location, ["vote.method=best_of_n"]), "answer") == [replies[1]]
    with pytest.raises(manyvote.InputError, match="not a sequence classifier"):
        revote(run.location, [f"scores.rm.reward_model={tiny_llama()}"])


@pytest.mark.model
@pytest.mark.parametrize(
    ("padding", "outputs", "system"), [(None, 1, None), (2, 1, "Be right."), (3, 2, None)]
)
def test_a_chat_reward_model_scores_a_batch_as_it_scores_each_alone(
    tmp_path, padding, outputs, system
):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(
        tiny_llama(), num_labels=outputs, pad_token_id=padding
    )
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama())
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    replies, expected = ["Yes", "A much longer reply than that", "No, never"], []
    for reply in replies:
        turns = [{"role": "user", "content": "Q?"}, {"role": "assistant", "content": reply}]
        if system:
            turns.insert(0, {"role": "system", "content": system})
        with torch.no_grad():
            logits = model(**tokenizer.apply_chat_template(turns, return_tensors="pt")).logits[0]
        expected.append(float(logits[0] if outputs == 1 else logits[1] - logits[0]))
    work = load_scorer(RewardScorer("rm", RewardModelSpec(model=str(tmp_path), system=system)))
    found = work([{"question": "Q?", "reply": reply} for reply in replies])
    assert [score.value for score in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.model
def test_an_embedding_model_pools_as_its_folder_says(tmp_path):
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = (auto.from_pretrained(EMBEDDER) for auto in (AutoModel, AutoTokenizer))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "pool").mkdir()
    replies = ["Yes", "A much longer reply than that"]
    with torch.no_grad():
        states = model(**tokenizer(replies[0], return_tensors="pt"))[0][0]

    def embed(config, *layers):
        modules = [{"type": f"models.{layer}", "path": "pool"} for layer in ("Pooling", *layers)]
        (tmp_path / "modules.json").write_text(json.dumps(modules))
        (tmp_path / "pool/config.json").write_text(json.dumps(config))
        vote = {"method": "similarity", "embedding_model": str(tmp_path)}
        job = load_job({"engine": {"name": "replay"}, "data": {"source": "q"}, "vote": vote})
        work = load_scorer(*job_scorers(job, resolve_scorers(job, {}, None), None))
        return work([{"reply": reply} for reply in replies])[0].vector

    for config, pooled in (
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, states[0]),
        ({"pooling_mode": "lasttoken"}, states[-1]),
        ({"pooling_mode_max_tokens": True}, states.amax(0)),
    ):
        assert embed(config) == pytest.approx((pooled / pooled.norm()).tolist(), abs=1e-5)
    with pytest.raises(manyvote.InputError, match="has a Dense layer"):
        embed({}, "Dense")

    prompts = {"prompts": {"like": "query: ", "other": "x"}, "default_prompt_name": "like"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    with torch.no_grad():
        states = model(**tokenizer("query: Yes", return_tensors="pt"))[0][0]
    for config, pooled in (({}, states.mean(0)), ({"include_prompt": False}, states[3:].mean(0))):
        assert embed(config) == pytest.approx((pooled / pooled.norm()).tolist(), abs=1e-5)


OWN_CODE = """
from transformers import LlamaForSequenceClassification

class Rewarder(LlamaForSequenceClassification):
    def forward(self, **inputs):
        output = super().forward(**inputs)
        output.logits = output.logits[:, 0]
        return output
"""


@pytest.mark.model
def test_a_reward_models_own_code_is_tried_early_and_may_give_bare_numbers(tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(tiny_llama(), num_labels=1)
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_llama()).save_pretrained(tmp_path)
    batch = [{"question": "Q?", "reply": "Yes"}]
    expected = load_scorer(RewardScorer("rm", RewardModelSpec(model=str(tmp_path))))(batch)

    model.config.auto_map = {"AutoModelForSequenceClassification": "rewarder.Rewarder"}
    model.config.save_pretrained(tmp_path)
    (tmp_path / "rewarder.py").write_text(OWN_CODE)
    scorer = RewardScorer("rm", RewardModelSpec(model=str(tmp_path), trust_remote_code=True))
    assert load_scorer(scorer)(batch) == expected
    (tmp_path / "rewarder.py").write_text("from transformers import LONG_GONE")
    with pytest.raises(manyvote.InputError, match="cannot import name 'LONG_GONE'"):
        check_scorers([scorer])


class Classifier(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        size = len(body["messages"][1]["content"]) if self.path != "/score" else None
        data = {"probs": [size]} if self.path == "/classify" else {"data": [[0], [-(size or 0)]]}
        self.send_response(404 if size is None else 400 if size > 99 else 200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"data": [data]} if not body["use_activation"] else {}).encode()
        )

    def log_message(self, *_):
        pass


def test_a_reward_model_on_a_server(tmp_path):
    rows = [{"question": "Q?", "samples": ["#### 1", "So #### 2", "x " * 50 + "#### 2"]}]
    with ThreadingHTTPServer(("127.0.0.1", 0), Classifier) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        model = {"model": "rm", "base_url": f"http://127.0.0.1:{server.server_port}/v1"}
        run = vote_on(
            tmp_path, rows, f"scores.rm.reward_model={json.dumps(model)}", "vote.method=best_of_n"
        )
        assert scores(run, "rm") == [[6, 9, None]] and column(run, "answer") == ["2"]
        assert warned(run, "scores.rm failed on 1 sample")
        with pytest.raises(manyvote.InputError, match=r"gave no score \(404\)"):
            revote(run.location, [f"scores.rm.reward_model={json.dumps(model | {'api': 'score'})}"])
        pooling = f"scores.rm.reward_model={json.dumps(model | {'api': 'pooling'})}"
        assert scores(revote(run.location, [pooling]), "rm") == [[-6, -9, None]]
        server.shutdown()


@pytest.mark.parametrize(
    ("workers", "copies"),
    [
        ({}, 16),
        ({"count": 2}, 2),
        ({"count": 2, "tensor_parallel_size": 4}, 8),
        ({"max_count": 3}, 3),
    ],
)
def test_a_scoring_model_takes_no_more_gpus_than_the_jobs_workers(workers, copies):
    job = load_job({"model": "m", "data": {"source": "q.csv"}, "workers": workers})
    assert actor_limit(job, loads_model=True, gpus=16, nodes=2, cpus=64) == copies
    judge = judge_job(job, JudgeSpec(model="other")).workers
    assert (judge.max_count or judge.count) == (copies if workers else "auto")
