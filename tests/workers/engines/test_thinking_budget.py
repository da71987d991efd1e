from functools import cache

import pytest
from transformers import AutoTokenizer

from manyvote.jobs.model.finding import Model
from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec.sections.decoding import SamplingSpec
from manyvote.jobs.spec.sections.inputs import PromptSpec
from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
from manyvote.workers.engines.decoding.thinking_budget import (
    HURRIED_THOUGHT,
    LAST_THOUGHT,
    closing_of,
)
from manyvote.workers.engines.protocol import Request, Settings

pytestmark = pytest.mark.model


@cache
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")


def closing(thought, after="", limit=2000, **template):
    """The text that closes the thought and those that are banned, if its budget ends there."""
    encode, decode = tokenizer().encode, tokenizer().decode
    turns = [{"role": "user", "content": "Why?"}]
    text = tokenizer().apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    sampling = SamplingSpec(thinking_budget=len(encode(thought)))
    settings = Settings(sampling, prompt=PromptSpec(chat_template_kwargs=template))
    model = Model(tokenizer=tokenizer(), eos_token_ids=frozenset([tokenizer().eos_token_id]))
    request = Request(Prompt(0, "q", encode(text), text), settings, 0, 0)
    stops = StopsAndBans(sampling, model, None)
    found = closing_of(request, stops, encode(thought) + encode(after), limit)
    return found and (decode(found.tokens), [decode(word) for word in found.banned])


def test_a_thought_ends_with_a_sentence_and_can_begin_neither_a_thought_nor_a_turn():
    text, banned = closing("<think>\nFirst we add the")
    assert text == f"{LAST_THOUGHT}\n</think>\n"
    assert banned == ["<think>", "<|im_start|>"]


@pytest.mark.parametrize(
    ("template", "marker"),
    [
        (
            r"{{ content.split('</think>')[-1] }}{{ '<think>\n' + x + '\n</think>\n\n' }}",
            "\n{}\n\n",
        ),
        ("{{ '<think>' + thought + '</think>' + content }}", "{}"),
        ("{{ content }}", "{}"),
    ],
)
def test_the_marker_is_written_as_the_template_writes_it(template, marker):
    text, _ = closing("<think>\nHm", chat_template=template)
    assert text == LAST_THOUGHT + marker.format("</think>")


def test_a_marker_of_several_tokens_is_banned_whatever_follows_it():
    text, banned = closing("[THINK] Hm")
    assert text.endswith("[/THINK]") and banned[:2] == ["[THINK", " [THINK"]


def test_a_finished_thought_is_left_alone():
    assert closing("<think>\nHm\n</think>\nIt is") is None


def test_a_stored_sample_that_was_closed_by_the_bare_marker_goes_on_from_it():
    assert closing("<think>\nHm", after="</think>It is")[0] == "</think>"


def test_with_no_room_for_a_solution_only_the_answer_is_asked_for_and_more_room_changes_nothing():
    hurried = f"{HURRIED_THOUGHT}\n</think>\n"
    assert closing("<think>\nHm", limit=200)[0] == hurried
    assert closing("<think>\nHm", after=hurried + "It is")[0] == hurried
