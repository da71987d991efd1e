import random
from types import SimpleNamespace

import pytest
import torch

from benchmarks.drafting.replay import OurRule, Recording, replay
from manyvote.workers.engines.speculation import spare_time
from manyvote.workers.engines.speculation.drafter import Drafter, number_tokens

VOCABULARY, CPU = 5000, torch.device("cpu")
ONE = torch.ones(1, dtype=torch.long)


@pytest.fixture
def drafter():
    return Drafter(16, VOCABULARY, CPU)


def noise(length, seed):
    return random.Random(seed).sample(range(100, VOCABULARY), length)


def write(drafter, slot, tokens, best=None):
    best = best and torch.tensor([best])
    drafter.learn(ONE * slot, torch.tensor([tokens]), ONE * len(tokens), best, is_drafting=True)


def guess(drafter, slot):
    return drafter.draft(ONE * slot, 3).tokens[0].tolist()


def test_a_running_sibling_counts_for_more_than_other_questions_samples(drafter):
    start, ours, theirs = noise(8, 0), noise(3, 1), noise(3, 2)
    for slot, (prompt, ending) in enumerate([([1], ours), ([2], theirs), ([3], theirs), ([1], [])]):
        drafter.begin(slot, prompt, 1)
        write(drafter, slot, start + ending)
    assert guess(drafter, 3) == ours


def test_a_continued_sample_knows_its_own_text_and_its_siblings(drafter):
    prompt, own, siblings = noise(30, 0), noise(30, 1), noise(30, 2)
    drafter.begin(0, prompt, 30)
    write(drafter, 0, siblings)
    drafter.begin(1, [*prompt, *own, *own[:10]], 30)
    assert guess(drafter, 1) == own[10:13]
    write(drafter, 1, prompt[5:9])
    assert guess(drafter, 1) == prompt[9:12]
    write(drafter, 1, siblings[5:9])
    assert guess(drafter, 1) == siblings[9:12]


def test_a_sibling_is_expected_to_draw_the_models_first_choice(drafter):
    text = noise(10, 0)
    drafter.begin(0, [1], 1), drafter.begin(1, [1], 1)
    write(drafter, 0, [*text, 7], best=[*text, 8])
    write(drafter, 1, text)
    assert guess(drafter, 1)[0] == 8


def test_a_calculation_matches_one_with_other_numbers(drafter):
    digits = {
        f"{space}{n}": 10 * place + n
        for place, space in enumerate(("", "Ġ", "▁"))
        for n in range(10)
    }
    assert number_tokens(digits | {"x": 50, "1st": 51}) == list(range(30))
    drafter.know_numbers(list(range(30)))
    drafter.begin(0, [99], 1)
    for first in range(0, 24, 2):
        write(drafter, 0, [first, 50, first + 1, 60, 61, 62])
    write(drafter, 0, [28, 50, 29])
    assert guess(drafter, 0) == [60, 61, 62]


def test_only_the_tokens_that_a_sample_gained_are_learnt(drafter):
    drafter.begin(0, [1], 1), drafter.begin(1, [1], 1)
    tokens = torch.tensor([[10, 11, 12, 13], [10, 99, 99, 99]])
    drafter.learn(torch.tensor([0, 1]), tokens, torch.tensor([4, 1]), None, is_drafting=True)
    assert guess(drafter, 1) == [11, 12, 13]


def test_no_draft_lies_outside_the_vocabulary(drafter):
    drafter.begin(0, [VOCABULARY + 5, -1] * 10, 20)
    write(drafter, 0, [-1, 1 << 30] * 2)
    assert all(0 <= token < VOCABULARY for token in guess(drafter, 0))


def test_it_drafts_much_where_text_repeats_and_little_where_it_does_not():
    def counts(text_of):
        questions = [[Recording([q], text_of(q, i)) for i in range(4)] for q in range(4)]
        return replay(questions, OurRule(Drafter(16, VOCABULARY, CPU), 0.05), 16)

    repeating, random_ = (
        counts(lambda q, _: noise(20, q) * 10),
        counts(lambda *s: noise(200, str(s))),
    )
    assert repeating.tokens / repeating.steps > 2.8
    assert random_.rows / random_.tokens < 1.15


def test_it_never_waits_for_the_device():
    """A device without data refuses whatever would read a value back."""
    drafter = Drafter(4, VOCABULARY, meta := torch.device("meta"))
    drafter.know_numbers([1, 2])
    drafter.begin(0, noise(50, 0), 40)
    slots, tokens = torch.arange(2, device=meta), torch.ones(2, 4, dtype=torch.int32, device=meta)
    drafter.learn(slots, tokens, slots, tokens, is_drafting=True)
    assert drafter.draft(slots, 3).tokens.shape == (2, 3)


def test_a_device_drafts_as_the_cpu_does(monkeypatch):
    """A device keeps the rows that gained no token, since dropping them would wait."""

    def counts():
        questions = [
            [Recording([q], noise(9, q) * 3 + noise(9, i)) for i in range(3)] for q in (0, 1)
        ]
        return replay(questions, OurRule(Drafter(8, VOCABULARY, CPU), 0.05), 8)

    on_cpu = counts()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert counts() == on_cpu


def test_while_nothing_is_drafted_it_counts_for_a_hundredth_of_the_time(monkeypatch):
    """Counting takes a millisecond here, and a step ten. Samples keep their places regardless."""
    clock, counted = SimpleNamespace(now=0), []

    def count(*_):
        clock.now += 0.001
        counted.append(clock.now)

    monkeypatch.setattr(spare_time, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    drafter, text = Drafter(2, VOCABULARY, CPU), noise(3000, 0)
    drafter.begin(0, [1], 1), drafter.begin(1, [1], 1)
    write(drafter, 0, [*text[-10:], 7, 8, 9])
    monkeypatch.setattr(drafter, "_count", count)
    for token in text:
        clock.now += 0.01
        drafter.learn(ONE, ONE[None] * token, ONE, None, is_drafting=False)
    assert sum(when > 10 for when in counted) * 0.001 == pytest.approx(0.01 * (clock.now - 10), 0.1)
    assert guess(drafter, 1) == [7, 8, 9]
