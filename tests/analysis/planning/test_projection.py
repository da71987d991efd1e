"""A job's projection from a pilot, against sums that can be done by hand and against real votes."""

import math
import random
from pathlib import Path

import pytest

from manyvote.analysis.planning.matching import find_pilots
from manyvote.analysis.planning.projection import project
from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.jobs.errors import InputError
from manyvote.jobs.prompts.sizes import QuestionSize
from manyvote.jobs.spec.loading import apply_overrides
from manyvote.jobs.store.manifest import EngineFacts, GpuTime
from manyvote.jobs.store.run_folder import RunFolder
from tests.jobs.results.runs import build_run, fail_questions, says, with_logits

RELEASED = Path(__file__).parents[2] / "data"


def drawn(*samples):
    """Each sample is (answer, tokens), and may add how it ended."""
    return [
        says(answer, generated_tokens=tokens, ended_by=ending[0] if ending else "stop_token")
        for answer, tokens, *ending in samples
    ]


SMALL = [drawn((1, 100), (1, 300), (2, 200), (1, 200)), drawn((1, 10), (2, 30), (2, 20), (1, 20))]


def pilot_of(path, samples=SMALL, graded=True, failed=(), manifest=None, **sections):
    folder = build_run(path, samples, ["1" if graded else None] * len(samples), **sections)
    fail_questions(folder, dict.fromkeys(failed, "The server refused it."))
    run = RunFolder(folder)
    aggregate(RunFolder(folder, run.manifest.model_copy(update=manifest)))
    return find_pilots(str(path))[0]


def projected(pilot, *overrides, more_questions=0):
    job = apply_overrides(pilot.job, overrides)
    keys = [*pilot.keys, *((f"new {number}", 0) for number in range(more_questions))]
    sizes = [QuestionSize(key, job.sampling.n, 10, job.sampling.limit) for key in keys]
    return project(job, sizes, len(sizes), len(sizes), pilot)


def noted(projection, words):
    return any(words in note for note in projection.notes)


def test_each_question_costs_n_times_its_mean_and_a_new_one_the_mean_of_all(tmp_path):
    pilot = pilot_of(tmp_path)
    same, more = (projected(pilot, "sampling.n=10", more_questions=extra) for extra in (0, 3))
    assert (same.generated_tokens, same.samples) == (10 * (200 + 20), 20)
    assert (more.generated_tokens, more.questions_in_pilot) == (2200 + 3 * 10 * 110, 2)
    assert noted(more, "2 of 5 questions") and not noted(same, "questions")


def test_the_range_holds_the_real_total_about_19_times_in_20(tmp_path):
    rng = random.Random(0)
    means = [rng.uniform(100, 2000) for _ in range(40)]

    def lengths(n):
        return [[round(rng.gammavariate(4, mean / 4)) for _ in range(n)] for mean in means]

    samples = [drawn(*((1, tokens) for tokens in row)) for row in lengths(4)]
    low, high = projected(pilot_of(tmp_path, samples), "sampling.n=32").generated_tokens_range
    misses = [8 * sum(map(sum, lengths(4))) - sum(map(sum, lengths(32))) for _ in range(200)]
    true_half = 1.96 * math.sqrt(sum(miss**2 for miss in misses) / len(misses))
    assert (high - low) / 2 == pytest.approx(true_half, rel=0.25)


def test_a_failed_question_takes_the_mean_and_does_not_count_as_free(tmp_path):
    projection = projected(pilot_of(tmp_path, [*SMALL, []], failed=[2]), "sampling.n=10")
    assert projection.generated_tokens == 2200 + 1100
    assert noted(projection, "1 question of the pilot failed")


def test_a_lower_limit_cuts_samples_and_a_higher_one_lets_truncated_ones_run_on(tmp_path):
    samples = [drawn((1, 100), (None, 300, "max_tokens"))]
    pilot = pilot_of(tmp_path, samples, sampling={"n": 2, "max_tokens": 300})
    lower, same, higher = (
        projected(pilot, "sampling.n=10", f"sampling.max_tokens={limit}")
        for limit in (200, 300, 1000)
    )
    assert [each.generated_tokens for each in (lower, same, higher)] == [1500, 2000, 2000]
    assert [e.tokens_if_truncated_run_on for e in (lower, same, higher)] == [None, None, 5500]
    assert noted(higher, "50.0% of the pilot's samples were truncated")


def test_the_rerun_range_falls_with_the_root_of_samples_and_questions(tmp_path):
    pilot, spread = pilot_of(tmp_path), (3 * 1 + 2 * 2) / (4 * 3) / 2
    for extra in (0, 98):
        projection = projected(pilot, "sampling.n=16", more_questions=extra)
        expected = 1.96 * math.sqrt(spread / (2 + extra) / 16)
        assert projection.rerun_range == pytest.approx(expected, rel=1e-4)
    assert projection.n_for_one_point == math.ceil(spread / 100 * 196**2) == 113
    assert projection.tokens_for_one_point == 113 * 100 * 110


@pytest.mark.parametrize(
    ("samples", "graded", "why"),
    [
        (SMALL, False, "not graded"),
        ([drawn((1, 10)), drawn((2, 30))], True, "one sample per question"),
        ([drawn((1, 10), (1, 30))], True, "both right and wrong"),
    ],
)
def test_a_pilot_that_cannot_show_the_rerun_range_still_gives_tokens(
    tmp_path, samples, graded, why
):
    projection = projected(pilot_of(tmp_path, samples, graded), "sampling.n=10")
    assert (projection.rerun_range, projection.n_for_one_point) == (None, None)
    assert why in projection.unknown["rerun_range"] and projection.generated_tokens >= 200


def test_a_rule_stops_where_the_pilots_own_samples_settle_the_vote(tmp_path):
    pilot = pilot_of(tmp_path, [drawn(*[(1, 100)] * 4)] * 5)
    projection = projected(pilot, "sampling.n=64", "stopping.rule=auto")
    assert (projection.generated_tokens, projection.tokens_without_stopping) == (1500, 32_000)
    other_seed = projected(pilot, "sampling.n=64", "stopping.rule=auto", "sampling.seed=1")
    assert 1500 < other_seed.generated_tokens < 1700


def test_one_sample_says_nothing_of_stopping(tmp_path):
    pilot = pilot_of(tmp_path, [drawn((1, 10)), drawn((2, 30))])
    projection = projected(pilot, "sampling.n=64", "stopping.rule=auto")
    assert projection.generated_tokens == projection.tokens_without_stopping == 64 * 40
    assert noted(projection, "without stopping.rule=auto")


def test_a_stopped_pilot_counts_only_the_samples_before_its_rule_could_fire(tmp_path):
    samples = [drawn((1, 10), (2, 10), (1, 1000), (1, 1000)), drawn((1, 10), (1, 10))]
    stopping = {"rule": "window", "window": 2}
    pilot = pilot_of(tmp_path, samples, sampling={"n": 8}, stopping=stopping)
    assert projected(pilot, "stopping.rule=none").generated_tokens == 2 * 8 * 10


def on(device, **more):
    return {"engine": EngineFacts(device=device), "sampling_seconds": 110, **more}


def test_gpu_hours_count_every_gpu_that_the_pilot_held(tmp_path):
    used = GpuTime(seconds=440, sample_seconds=880, tokens=880)
    pilot = pilot_of(tmp_path, manifest=on("H100", gpu_time=used))
    projection = projected(pilot, "sampling.n=360")
    assert (projection.gpu_hours, projection.hours) == pytest.approx((11, 2.75))
    assert noted(projection, "2 tokens a second for each H100, with 2 samples at once")
    assert noted(projected(pilot, "workers.tensor_parallel_size=2"), "has 2 GPUs")
    assert projected(pilot, "engine.name=openai").gpu_hours is None


@pytest.mark.parametrize(
    ("device", "engine", "why"),
    [("cpu", "vllm", "not run on a GPU"), (None, "openai", "server"), ("H100", "vllm", "record")],
)
def test_gpu_hours_are_never_made_up(tmp_path, device, engine, why):
    projection = projected(pilot_of(tmp_path, manifest=on(device), engine={"name": engine}))
    assert projection.gpu_hours is None and why in projection.unknown["gpu_hours"]
    assert projection.hours == pytest.approx(110 / 3600)


def test_disk_follows_the_samples_and_the_logits_that_are_kept(tmp_path):
    def samples(n, k):
        rows = [
            [with_logits("word " * 200 + "The answer is 1.", seed=9 * i + row) for i in range(n)]
            for row in range(3)
        ]
        for sample in (sample for row in rows for sample in row):
            sample.tokens.update({t: sample.tokens[t][:, :k] for t in ("top_ids", "top_logits")})
        return rows

    pilot = pilot_of(tmp_path / "pilot", samples(4, 4), logits={"top_k": 4})
    for k in (4, 1):
        pilot_of(tmp_path / f"{k}", samples(24, k), logits={"top_k": k})
        files = [*(tmp_path / f"{k}").rglob("*.*"), tmp_path / "pilot/report.html"]
        files.remove(tmp_path / f"{k}/report.html")  # its size is capped, and is not projected
        real = sum(path.stat().st_size for path in files)
        projection = projected(pilot, "sampling.n=24", f"logits.top_k={k}")
        assert projection.disk_bytes == pytest.approx(real, rel=0.15)


def test_another_model_or_setting_is_named(tmp_path):
    pilot = pilot_of(tmp_path)
    assert not noted(projected(pilot, "sampling.n=9", "sampling.seed=3"), "Warning: the pilot")
    assert noted(projected(pilot, "model=other"), "the pilot's model, model, stands in")
    changed = projected(pilot, "sampling.temperature=1", "prompt.style=direct")
    assert noted(changed, "differs in prompt.style, sampling.temperature")


@pytest.mark.parametrize("name", ["format-1/run", "format-1-runs/vllm", "format-1-runs/stopped"])
def test_a_run_of_the_release_is_a_pilot(name):
    (pilot,) = find_pilots(str(RELEASED / name))
    projection = projected(pilot, "stopping.rule=none", "sampling.n=50")
    assert projection.generated_tokens / projection.samples == pytest.approx(
        pilot.summary["lengths"]["mean"], rel=0.01
    )


def test_a_judges_tokens_grow_with_the_samples():
    (pilot,) = find_pilots(str(RELEASED / "format-1-scored/judge"))
    spent, n = pilot.summary["tokens"], pilot.job.sampling.n
    once_a_question = pilot.summary["scores"]["vote.judge"]["generated_tokens"]
    projection = projected(pilot, f"sampling.n={3 * n}")
    assert spent["judge"] and projection.judge_prompt_tokens == 3 * spent["judge_prompt"]
    assert projection.judge_tokens == 3 * spent["judge"] - 2 * once_a_question
    assert noted(projected(pilot, "scores.new.judge.model=other"), "has no scores.new.judge")


@pytest.mark.parametrize(
    ("name", "why"),
    [("format-1-runs/interrupted", "is unfinished"), ("format-1-scored/ensemble", "one member")],
)
def test_a_run_that_would_mislead_is_refused(name, why):
    with pytest.raises(InputError, match=why):
        find_pilots(str(RELEASED / name))
