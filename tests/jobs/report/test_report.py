"""What the report claims, and that no data can push it past its size."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyvote
from manyvote.analysis.planning.matching import find_pilots
from manyvote.jobs.errors import InputError
from manyvote.jobs.report import charts, listing
from manyvote.jobs.report import run as run_page
from manyvote.jobs.report.details import SizeBudget
from manyvote.jobs.report.run import write_report
from tests.jobs.results.runs import says, with_logits
from tests.jobs.runs.runs import command, finished
from tests.scored import vote_on


def page_of(run):
    return run.folder.read_bytes("report.html").decode()


@pytest.mark.parametrize(
    ("answers", "questions", "gold", "headline"),
    [
        ([1, 1, 2], 30, "1", "Voting raised accuracy from 66.7% to 100.0%."),
        ([1, 1, 2], 1, "1", "Voting took 66.7% to 100.0%, on too few questions to be sure."),
        ([1, 1, 2], 30, "2", "Voting lowered accuracy from 33.3% to 0.0%."),
        (
            [None, None],
            2,
            "2",
            "No clear gain from voting: 0.0%, against a sample accuracy of 0.0%.",
        ),
        ([1], 2, "1", "Sample accuracy is 100.0%, with one sample per question."),
        ([1], 2, None, "2 questions answered, from one sample each."),
        ([], 2, "1", "Every question failed."),
        ([], 2, None, "Every question failed."),
    ],
)
def test_the_headline_claims_only_what_the_interval_supports(
    tmp_path, answers, questions, gold, headline
):
    run = finished(
        tmp_path,
        # With no answers, each question lacks sample 1, and has failed.
        [[says(answer) for answer in answers or [1]]] * questions,
        [gold] * questions,
        errors=None if answers else dict.fromkeys(range(questions), "Too long."),
        keep={"level": [1] * questions},
        sampling={"n": len(answers) or 2},
    )
    assert f"<h1>{headline}</h1>" in page_of(run)


def test_a_run_that_stopped_early_says_what_that_does_to_its_figures(tmp_path):
    samples = [[says(1)] * 16, [says(i % 3) for i in range(16)]]
    page = page_of(finished(tmp_path, samples, ["1", "1"], stopping={"rule": "window"}))
    assert "Stopping early would bias" in page
    assert "of at most 16" in page


def test_text_that_does_not_compress_stays_within_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MOST_BYTES", 20_000)
    monkeypatch.setattr(run_page, "DATA_BYTES", 60_000)
    rng = np.random.default_rng(0)

    def noise(length):
        return "".join(map(chr, rng.integers(0xAC00, 0xD7A0, length)))

    # The winner, by which sizes are estimated, is far shorter than the other sample.
    samples = [[with_logits("The answer is 1"), with_logits(noise(130))] for _ in range(60)]
    columns = {name: [noise(300) for _ in range(60)] for name in ("question", "question_id")}
    page = page_of(finished(tmp_path, samples, columns=columns, part_rows=16, logits={"top_k": 4}))
    blocks = re.findall(r'octet-stream" (?:class|id)="(listing|texts|tokens)[^>]*>([^<]*)', page)
    assert {kind for kind, _ in blocks} == {"listing", "texts", "tokens"}
    assert 30_000 < sum(len(block) for _, block in blocks) <= 60_000
    assert re.search(r"The list holds the \d+ most remarkable of 60", page)


def test_a_full_shelf_gives_up_the_least_remarkable():
    budget = SizeBudget(10)
    for rank, size in [(5, 4), (3, 4), (0, 11), (1, 4), (4, 4), (6, 2)]:
        budget.add(rank, rank, "x" * size)
    assert list(budget.blocks()) == [1, 3, 6]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_an_axis_holds_its_values_in_a_few_ticks(values):
    axis = charts.shares(values)
    assert 0 <= axis.low < axis.high <= 1
    assert 2 <= len(axis.ticks) <= 7
    assert all(0 <= axis.x(value) <= 100 for value in values)


def test_the_command_writes_the_same_page_again_on_any_storage(anywhere, tmp_path):
    run = finished(anywhere, [[with_logits("The answer is 1"), says(2)]] * 3, ["1"] * 3, files=2)
    first = page_of(run)
    run.folder.delete("report.html")
    assert json.loads(command("report", anywhere, "--json")) == {
        "report": f"{anywhere}/report.html"
    }
    command("report", anywhere, "--out", tmp_path / "copy.html")
    assert page_of(run) == Path(tmp_path / "copy.html").read_text() == first
    run.folder.delete("summary.json")
    with pytest.raises(InputError, match="not finished"):
        command("report", anywhere)


def test_no_secret_reaches_the_page(tmp_path):
    run = finished(tmp_path, [[says(1)]])
    arguments = {"api_key": "sk-hidden", "base_url": "http://me:hidden@localhost/v1"}
    engine = run.job.engine.model_copy(update={"args": arguments})
    run.manifest.job = run.job.model_copy(update={"engine": engine})
    page = bytes(run_page.render_report(run, run.summary)).decode()
    assert "localhost/v1" in page
    assert not re.search("sk-hidden|me:hidden", page)


def test_no_all_clear_is_given_for_samples_that_the_rates_leave_out(tmp_path):
    late = [*(says(i % 2) for i in range(8)), says(None, ended_by="max_tokens")]
    run = finished(tmp_path, [late + [says(1)] * 7], ["1"], stopping={"rule": "window"})
    assert run.summary["samples"] > 8 and run.summary["truncated_rate"] == 0
    assert "No sample was truncated" not in page_of(run)
    assert "Every sample has an answer" not in page_of(run)


def test_a_run_that_lost_its_samples_says_so(tmp_path):
    run = finished(tmp_path, [[says(1)] * 2], ["1"])
    shutil.rmtree(tmp_path / "samples")
    with pytest.raises(manyvote.InputError, match="has lost samples"):
        write_report(run, run.summary)
    with pytest.raises(manyvote.InputError, match="has lost its samples"):
        find_pilots(str(tmp_path))


def test_a_fields_name_stays_text_in_a_notebook(tmp_path):
    run = vote_on(tmp_path, [{"samples": ['{"<img src=x>": 1}'] * 2}], "answers.kind=json")
    shown = manyvote.open_run(run.location)._repr_html_()
    assert "&lt;img" in shown and "<img" not in shown
