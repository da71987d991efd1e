import random
from bisect import bisect
from contextlib import ExitStack
from itertools import accumulate
from statistics import fmean

import pytest

from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec.sections.decoding import SamplingSpec
from manyvote.workers.engines.capacity import Capacity
from manyvote.workers.engines.protocol import Request, Settings

CACHE = 500_000
LONG, SHORT = (Settings(SamplingSpec(max_tokens=size, n=64)) for size in (32_768, 256))


def h100(*runs, cache=CACHE):
    estimate = Capacity(sequences=1024, cache_tokens=cache, longest=100_000)
    for settings in runs:
        estimate.open(settings)
    return estimate


def drawing(estimate, settings, tokens_made=0):
    return estimate.drawing(Request(Prompt(0, "q", [5]), settings, 0, 0, tokens_made=tokens_made))


def finish(estimate, settings, length, count=2000):
    for _ in range(count):
        with drawing(estimate, settings) as lengths:
            lengths.started(100)
            lengths.finished(length)


def fill(estimate, settings, stack, running=0):
    """As a worker does. Returns how many it has started."""
    started = 0
    while running + started < estimate.capacity():
        stack.enter_context(drawing(estimate, settings))
        started += 1
    return started


def test_a_new_worker_takes_only_what_it_could_hold_if_samples_are_long():
    assert CACHE / 32_768 < h100(LONG).capacity() < 64


def test_short_samples_open_the_whole_batch_and_long_ones_close_it_again():
    estimate = h100(LONG)
    for length, least, most in ((200, 1024, 1300), (20_000, 25, 40)):
        finish(estimate, LONG, length)
        assert least <= estimate.capacity() <= most


def test_a_few_early_finishers_do_not_hide_the_long_samples_still_running():
    estimate = h100(LONG)
    finish(estimate, LONG, 300, count=5)
    without = estimate.capacity()
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(drawing(estimate, LONG, tokens_made=4000))
        assert estimate.capacity() < without / 4


def test_a_model_whose_sequences_have_a_fixed_cost_is_not_asked_for_more_than_fit():
    estimate = h100(SHORT, cache=4_000_000)
    estimate.saw(running=4, cache_used=4 / 312)
    estimate.saw(running=0, cache_used=0)
    assert 312 < estimate.capacity() <= 391


@pytest.fixture
def both():
    estimate = h100(LONG)
    finish(estimate, LONG, 30_000)
    estimate.open(SHORT)
    finish(estimate, SHORT, 200)
    return estimate


def test_a_run_of_short_samples_lets_in_no_more_long_ones(both):
    with ExitStack() as stack:
        assert CACHE <= 30_000 * fill(both, LONG, stack) <= 1.3 * CACHE


def test_short_samples_fill_what_the_last_long_ones_leave(both):
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(drawing(both, LONG, tokens_made=10_000))
        alone = both.cheap_capacity(1e6)
        assert fill(both, SHORT, stack, running=5) > 1000
        assert both.cheap_capacity(1e6) > 10 * alone


def test_a_run_that_has_left_has_no_say(both):
    both.release(LONG)
    both.release(LONG)
    assert both.capacity() == 1280
    assert both.cheap_capacity(1e6) == pytest.approx(1e6 / (200 / 2 + 100), rel=0.01)


def test_a_run_with_no_limit_starts_as_full_as_one_of_2048_tokens_and_follows_long_samples():
    unset, limited = Settings(SamplingSpec(n=64)), Settings(SamplingSpec(n=64, max_tokens=2048))
    estimate = h100(unset)
    assert estimate.capacity() == h100(limited).capacity() > 500
    finish(estimate, unset, 20_000)
    assert 25 <= estimate.capacity() <= 40


def cache_use(mean, spread, steps, count=100):
    """Step an engine whose samples take their cache as they grow, `count` tokens at a time.

    Return the share of the cache in use and of the samples that wait, over the second half.
    """
    estimate, rng, batch, seen = h100(LONG), random.Random(0), [], []
    for _ in range(steps):
        while len(batch) < estimate.capacity():
            stack, request = ExitStack(), Request(Prompt(0, "q", [5]), LONG, 0, 0)
            length = rng.gammavariate(spread**-2, mean * spread**2)
            batch.append((request, length, stack, stack.enter_context(estimate.drawing(request))))
        held = list(accumulate(request.tokens_made + count for request, *_ in batch))
        running = bisect(held, CACHE)
        for request, length, stack, lengths in batch[:running]:
            request.tokens_made += count
            if request.tokens_made >= length:
                stack.close()
                lengths.finished(request.tokens_made)
        seen.append((held[running - 1] / CACHE, 1 - running / len(batch)))
        estimate.saw(running, seen[-1][0], len(batch) - running)
        batch = [sample for sample in batch if sample[0].tokens_made < sample[1]]
    return [fmean(column) for column in zip(*seen[steps // 2 :], strict=True)]


@pytest.mark.parametrize(("mean", "spread"), [(2000, 0.4), (2000, 0.7), (5000, 0.8), (15_000, 0.5)])
def test_a_batch_of_all_ages_fills_the_cache_and_few_samples_wait(mean, spread):
    used, waiting = cache_use(mean, spread, steps=mean // 5)
    assert used > 0.87 and waiting < 0.1


def test_the_empty_cache_of_a_young_batch_lets_no_more_in():
    estimate = h100(LONG)
    with ExitStack() as stack:
        running = fill(estimate, LONG, stack)
        for _ in range(100):
            estimate.saw(running, 0.01)
        assert estimate.capacity() == running
