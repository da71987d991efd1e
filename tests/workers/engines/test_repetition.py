import numpy as np
import pytest

from manyvote.jobs.model.finding import Model
from manyvote.jobs.sample import Prompt, Sample
from manyvote.jobs.spec.sections.decoding import SamplingSpec
from manyvote.workers.engines.decoding.partial_sample import PartialSample
from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
from manyvote.workers.engines.protocol import Request, Settings
from tests.workers.engines.truth import tokenizer

pytestmark = pytest.mark.model


def fresh(length, seed=0):
    return np.random.default_rng(seed).integers(20, 49_000, length).tolist()


def drawn(token_ids, kept=0, **sampling):
    """How a sample of these tokens ends, and where. The first `kept` come from a checkpoint."""
    spec = SamplingSpec(**sampling)
    request = Request(Prompt(0, "q", [5]), Settings(spec), 0, 0)
    if kept:
        tokens = {"token_ids": np.array(token_ids[:kept], np.int32)}
        request.continues = Sample("", "max_tokens", kept, tokens=tokens)
    partial = PartialSample(request, StopsAndBans(spec, Model(tokenizer=tokenizer()), None))
    for token in token_ids[kept:]:
        if partial.ended_by:
            break
        partial.add(token, 1.0)
    return partial.ended_by, len(partial.token_ids)


@pytest.mark.parametrize("period", [1, 2, 7, 500, 2048, 3000])
def test_a_loop_ends_once_it_has_repeated_for_2048_tokens(period):
    token_ids = fresh(300) + (fresh(period, 1) * 9000)[:9000]
    ended_by, length = drawn(token_ids)
    assert ended_by == "repetition"
    assert 0 <= length - (300 + period + max(2048, period)) < 64
    assert (
        drawn(token_ids, kept=length - 100) == drawn(token_ids, kept=length) == (ended_by, length)
    )


def test_a_job_that_sets_a_limit_runs_to_it():
    assert drawn([7] * 5000, max_tokens=4000) == ("max_tokens", 4000)


def test_a_long_program_that_is_quoted_after_the_thinking_is_no_loop():
    program = fresh(3000)
    assert drawn(program + fresh(5, 1) + program + fresh(200, 2)) == (None, 6205)


def test_lines_that_differ_by_a_number_are_no_loop_and_end_at_32768_tokens():
    lines = [token for number in range(4000) for token in (*fresh(9), number + 20)]
    assert drawn(lines) == ("max_tokens", 32_768)
