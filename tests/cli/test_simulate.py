import json
import random
import subprocess
import sys

import pytest

from manyvote.cli.reading.simulate import simulate
from manyvote.jobs.errors import InputError
from manyvote.jobs.spec.loading import load_job
from tests.jobs.results.runs import aggregated, build_run, fail_questions, says
from tests.scored import module, vote_on


@pytest.fixture
def simulated(capsys):
    def run(source, *overrides, orderings=20):
        simulate(str(source), list(overrides), orderings, as_json=True)
        return json.loads(capsys.readouterr().out)

    return run


def recorded(tmp_path, rows):
    path = tmp_path / "recorded.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def finished(folder):
    folder.write_json("summary.json", aggregated(folder)[0])
    return folder


def test_the_command_prints_a_row_a_rule_and_imports_no_ray(tmp_path):
    spellings = ["The answer is 1,000.", r"\boxed{1000}", "#### 1000.0", "Answer: $1000"]
    path = recorded(tmp_path, [{"samples": spellings * 6, "gold": "1000", "tokens": [9] * 24}])
    command = [sys.executable, "-X", "importtime", "-m", "manyvote", "simulate", str(path)]
    done = subprocess.run([*command, "stopping.window=6"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "216 tokens and scores 100.0%" in done.stdout
    rows = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    for rule, used in {"decided": 13, "window": 6, "beta": 4, "certified": 8, "auto": 3}.items():
        assert f"{24 / used:.2f}×" in rows[rule]
    assert not {"ray", "torch"} & {line.split()[-1] for line in done.stderr.splitlines()}


def test_without_gold_or_tokens_it_reports_savings_by_text_length(tmp_path, simulated):
    result = simulated(recorded(tmp_path, [{"samples": ["The answer is 7."] * 12}]))
    assert result["tokens"] == pytest.approx(12 * 4)
    assert result["rules"]["auto"]["tokens_saved"] == pytest.approx(4)
    assert result["accuracy"] is result["rules"]["auto"]["accuracy_delta"] is None
    assert any("text length" in note for note in result["notes"])


def test_the_cap_is_sampling_n_or_all_that_there_is(tmp_path, simulated):
    path = recorded(tmp_path, [{"samples": ["#### 7"] * size} for size in (40, 2)])
    assert simulated(path)["rules"]["none"]["mean_samples"] == 21
    assert simulated(path, "sampling.n=8")["rules"]["none"]["mean_samples"] == 5
    beyond = simulated(path, "sampling.n=64", "sampling.top_p=0.5")
    assert beyond["cap"] == 40
    assert "no question has more than 40" in " ".join(beyond["notes"])
    assert "sampling.top_p has no effect" in " ".join(beyond["notes"])


def test_one_sample_a_question_is_refused(tmp_path, simulated):
    with pytest.raises(InputError, match="nothing to stop"):
        simulated(recorded(tmp_path, [{"samples": ["#### 7"]}]))


def test_a_run_and_a_file_of_the_same_samples_give_the_same_figures(tmp_path, simulated):
    draw = random.Random(0)
    samples = [
        [
            says(draw.choice([1, 1, 2, 3, None]), generated_tokens=draw.randrange(1, 30_000))
            for _ in range(16)
        ]
        for _ in range(5)
    ]
    run = finished(build_run(tmp_path / "run", samples, ["1"] * 5, part_rows=2, files=3))
    rows = [
        {"samples": [s.text for s in q], "tokens": [s.generated_tokens for s in q], "gold": "1"}
        for q in samples
    ]
    for overrides in ([], ["sampling.n=8", "data.limit=3", "stopping.effort=0.5"]):
        from_run = simulated(run, *overrides)
        assert from_run["rules"] == simulated(recorded(tmp_path, rows), *overrides)["rules"]
        assert from_run["rules"]["auto"]["answers_changed"] > 0


def test_a_run_that_stopped_early_is_refused_with_the_way_to_fill_it(tmp_path, simulated):
    stopped = {"sampling": {"n": 16}, "stopping": {"rule": "auto"}}
    run = finished(build_run(tmp_path, [[says(1)] * 3], **stopped))
    with pytest.raises(InputError, match=r"biased.*stopping\.rule=none"):
        simulated(run)


def test_an_unfinished_run_is_refused(tmp_path, simulated):
    with pytest.raises(InputError, match="not finished"):
        simulated(build_run(tmp_path, [[says(1)] * 3]))


def test_failed_questions_are_left_out_and_counted(tmp_path, simulated):
    run = build_run(tmp_path, [[says(1)] * 8, [says(2)] * 2], ["1", "1"])
    fail_questions(run, {1: "out of memory"})
    result = simulated(finished(run))
    assert (result["questions"], result["accuracy"]) == (1, 1)
    assert "Failed or empty questions are left out: 1." in result["notes"]


@pytest.mark.parametrize("method", ["length", "rewards", "best_of_n"])
def test_the_full_vote_and_the_rules_vote_by_the_runs_own_method(tmp_path, simulated, method):
    texts = ["#### 1"] * 6 + ["#### 2"] * 10
    row = {"samples": texts, "gold": "1", "tokens": [2000] * 6 + [30_000] * 10}
    rows = [row | {"rewards": [9] * 6 + [1] * 10}]
    run = vote_on(tmp_path, rows, f"vote.method={method}")
    result = simulated(run.location, orderings=200)
    assert (
        result["accuracy"] == pytest.approx(run.summary["accuracy"]) == 1
        and result["method"] == method
    )
    deltas = {rule: outcome["accuracy_delta"] for rule, outcome in result["rules"].items()}
    assert (deltas["none"], deltas["decided"]) == (0, pytest.approx(-100))
    assert deltas["auto"] > -50 and result["rules"]["auto"]["fixed"]["accuracy_delta"] > -50
    assert simulated(run.location, "vote.method=majority")["accuracy"] == 0


def test_a_vote_by_a_stored_score_is_simulated_from_that_score(tmp_path, simulated, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = module(tmp_path, "def size(text):\n    return len(text)")
    rows = [{"samples": ["#### 2", "#### 2", "After some thought:\n#### 1"], "gold": "1"}]
    keys = f"scores.s.function={own}:size", "vote.method=best_of_n"
    run = vote_on(tmp_path, rows, *keys)
    assert simulated(run.location)["accuracy"] == pytest.approx(1)
    with pytest.raises(InputError, match="works out no score"):
        simulated(recorded(tmp_path, rows), *keys)
    with pytest.raises(InputError, match=r"add vote\.method=majority"):
        simulated(run.location, "vote.method=similarity")


def test_a_majority_never_stands_in_for_missing_scores(tmp_path, simulated):
    row = {"samples": ["#### 2", "#### 2", "#### 1"], "gold": "1"}
    with pytest.raises(InputError, match="lack the scores"):
        simulated(recorded(tmp_path, [row | {"rewards": [0, 0, 1]}, row]), "vote.method=rewards")


def test_a_recommendation_keeps_a_method_that_beats_the_majority(tmp_path, capsys):
    row = {"samples": ["#### 1"] * 5 + ["#### 2"] * 7, "gold": "1", "rewards": [9] * 5 + [1] * 7}
    simulate(str(recorded(tmp_path, [row] * 60)), ["vote.method=rewards"], 4, max_loss=40)
    assert "vote.method=rewards" in capsys.readouterr().out.partition("Recommended: ")[2]


def test_max_loss_prints_settings_that_a_run_takes(tmp_path, capsys):
    path = recorded(tmp_path, [{"samples": ["#### 7"] * 16, "gold": "7"}] * 100)
    simulate(str(path), [], 2, max_loss=1)
    overrides = capsys.readouterr().out.partition("Recommended: ")[2].splitlines()[0].split()
    assert load_job("demo", overrides).stopping.horizon == 8
