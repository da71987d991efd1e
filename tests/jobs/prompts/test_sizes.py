"""A job's size, as `check` gives it."""

import pyarrow as pa
import pytest

from manyvote.cli.running.check_job import size_facts
from manyvote.jobs.prompts.sizes import estimate, question_sizes
from manyvote.jobs.spec.loading import load_job


def sized(*overrides):
    job = load_job({"model": "m", "data": {"source": "q.csv"}}, ["sampling.n=2", *overrides])
    prompts = [[0] * length for length in (100, 2000, 4000)]
    recorded = pa.nulls(3, pa.list_(pa.string()))
    table = pa.table({"prompt_token_ids": prompts, "recorded_samples": recorded})
    for name in ("question_id", "question", "gold"):
        table = table.append_column(name, pa.array(["a", "b", "c"]))
    return estimate(question_sizes([table], job, 4096), 3, job, 4096)


@pytest.mark.parametrize(("overrides", "short"), [([], 1), (["sampling.max_tokens=3000"], 2)])
def test_with_no_limit_only_a_nearly_full_context_is_short_of_room(overrides, short):
    assert sized(*overrides)["shortened"] == short


def test_with_no_limit_the_size_is_also_given_at_a_usual_length():
    facts = size_facts(sized(), "", is_open_ended=True)
    assert facts["Generated tokens"] == "6,000 if a sample has 1,000 (at most 12,376)"
