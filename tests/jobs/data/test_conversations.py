"""All that a row asks reaches the prompt: its context, its system message and its turns."""

import json

import pandas as pd
import pytest

from tests.jobs.prompts.test_prompts import TEMPLATE, byte_tokenizer

REPLAY, BARE = "engine.name=replay", "prompt.user={question}"
PASSAGE, Q = "The barn holds nine goats.", "How many goats?"


def chat(*turns):
    return [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]


def asked(desk, rows, *overrides, **settings):
    found = desk.rows(desk.save("q.jsonl", rows), *overrides, **settings)
    return [row["messages"] for row in found]


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"prompt": Q, "context": PASSAGE}, f"{PASSAGE} {Q}"),
        ({"input": Q, "Passage": PASSAGE}, f"{PASSAGE} {Q}"),
        ({"instruction": Q, "context": PASSAGE}, f"{PASSAGE} {Q}"),
        ({"problem": Q, "documents": [PASSAGE, "No more."]}, f"{PASSAGE}\nNo more.\n\n{Q}"),
        ({"item": {"question": Q, "passage": PASSAGE}}, f"{PASSAGE} {Q}"),
        ({"question": Q, "instruction": PASSAGE, "input": "9"}, f"{PASSAGE} {Q} 9"),
        ({"질문": Q, "지문": PASSAGE}, f"{PASSAGE} {Q}"),
        ({"prompt": chat(f"user: {Q}"), "context": PASSAGE}, f"{PASSAGE}\n\n{Q}"),
        ({"prompt": f"Read: {PASSAGE}\n{Q}", "context": PASSAGE}, f"Read: {PASSAGE}\n{Q}"),
        ({"question": Q, "input": f"<user>{Q}</user>"}, Q),
        ({"prompt": Q, "document": "farm.pdf", "scenario": "counting"}, Q),
        ({"prompt": Q, "context": [5, 17, 4]}, Q),
        ({"custom_id": "a", "body": {"messages": chat(f"user: {Q}")}}, Q),
    ],
)
def test_a_context_is_shown_once_whatever_the_questions_column_is_called(desk, row, text):
    assert asked(desk, [row], BARE) == [chat(f"user: {text}")]
    assert not desk.questions.warnings


def test_columns_that_only_late_rows_have_are_read(desk):
    rows = [{"prompt": f"{number}?"} for number in range(150)]
    found = asked(desk, [*rows, {"prompt": Q, "context": PASSAGE, "system": "Be brief."}], BARE)
    assert found[0] == chat("user: 0?")
    assert found[-1] == chat("system: Be brief.", f"user: {PASSAGE} {Q}")


@pytest.mark.parametrize(
    "column", [{"context": {"pages": [PASSAGE]}}, {"text": PASSAGE}, {"tools": [{"name": "count"}]}]
)
def test_a_column_that_may_be_needed_and_is_not_shown_is_warned_of(desk, column):
    asked(desk, [{"question": Q} | column])
    [warning] = desk.questions.warnings
    assert warning.startswith(f"The prompt leaves out {next(iter(column))},")


@pytest.mark.parametrize("name", ["system", "System Prompt", "system_message"])
def test_a_system_column_is_the_system_message_unless_the_job_has_one(desk, name):
    rows = [{"question": Q, name: "Count in French."}, {"question": "Why?", name: None}]
    user = chat(f"user: {Q}")
    assert asked(desk, rows, BARE) == [chat("system: Count in French.") + user, chat("user: Why?")]
    assert asked(desk, rows, BARE, "prompt.system=Mine")[0] == chat("system: Mine") + user
    assert asked(desk, rows, BARE, "prompt.system=''")[0] == user
    assert "<finalanswer>" in asked(desk, rows)[0][-1]["content"]


def test_a_system_of_the_body_is_no_message(desk):
    assert asked(desk, [{"question": Q, "system": "Nervous system"}], BARE) == [chat(f"user: {Q}")]


TURNS = chat("user: I own nine goats.", "assistant: Noted.", f"user: {Q}")


@pytest.mark.parametrize(
    "row",
    [
        {"messages": TURNS},
        {"question": Q, "history": TURNS[:2]},
        {"query": Q, "history": [["I own nine goats.", "Noted."]]},
        {"prompt": Q, "chat_history": [{"user": "I own nine goats.", "bot": "Noted."}]},
        {"question": Q, "messages": TURNS + chat("assistant: Nine.")},
    ],
)
def test_earlier_turns_are_asked_and_are_stored_with_recorded_samples(desk, row):
    assert asked(desk, [row], BARE) == asked(desk, [row | {"samples": ["9"]}], REPLAY) == [TURNS]
    cells = {name: v if isinstance(v, str) else json.dumps(v) for name, v in row.items()}
    table = desk.save("q.csv", pd.DataFrame([cells]).to_csv(index=False))
    assert desk.rows(table, BARE)[0]["messages"] == TURNS


def test_chats_that_only_end_alike_are_different_questions(desk):
    other = chat("user: I own two goats.") + TURNS[1:]
    rows = [{"messages": turns, "response": "?"} for turns in (TURNS, other, TURNS)]
    assert asked(desk, rows, REPLAY) == [TURNS, other] and not desk.questions.warnings
    path = desk.save("q.jsonl", [row | {"id": 1} for row in rows])
    assert "line 2, is a sample for the same question" in desk.refusal(path, REPLAY)


def test_a_recorded_system_message_is_stored_only_if_all_samples_share_it(desk):
    rows = [{"id": 1, "question": Q, "system_prompt": s, "text": "9"} for s in ("One", "Two")]
    assert asked(desk, rows[:1] * 2, REPLAY) == [chat("system: One", f"user: {Q}")]
    assert asked(desk, rows, REPLAY) == [None] and "different system messages" in desk.notes


CALL = {"name": "count", "arguments": '{"of": "goats"}'}
USE = {"type": "tool_use", "id": "t", "name": "count", "input": {"of": "goats"}}


@pytest.mark.parametrize(
    "turns",
    [
        [{"role": "assistant", "tool_calls": [{"function": CALL}]}, *chat("tool: 9")],
        [{"role": "assistant", "content": "", "function_call": CALL}, *chat("function: 9")],
        [{"from": "function_call", "value": json.dumps(CALL)}, {"from": "observation", "value": 9}],
        [
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [{"type": "tool_result", "content": "9"}]},
        ],
    ],
)
def test_a_tool_call_and_its_result_are_written_out(desk, turns):
    call = '<tool_call>\n{"name": "count", "arguments": {"of": "goats"}}\n</tool_call>'
    assert asked(desk, [{"messages": chat(f"user: {Q}") + turns}]) == [
        chat(f"user: {Q}", f"assistant: {call}", "user: <tool_response>\n9\n</tool_response>")
    ]


def test_no_turn_is_lost_to_a_template_that_skips_its_role(desk):
    known = "messages if m.role in ['system', 'user', 'assistant']"
    tokenizer = byte_tokenizer(TEMPLATE.replace("messages", known))
    turns = chat("system: One.", "developer: Two.", f"user: {Q}", "moderator: Be fair.")
    [row] = desk.rows(desk.save("q.jsonl", [{"messages": turns}]), tokenizer=tokenizer)
    assert row["prompt"] == f"<s>[system]One.\n\nTwo.[user]{Q}\nmoderator: Be fair.[assistant]"


def test_options_beside_a_chat_are_shown(desk):
    row = {"messages": chat(f"user: {Q}"), "choices": ["nine", "ten"]}
    assert asked(desk, [row]) == [chat(f"user: {Q}\nA. nine\nB. ten")]


def ending_with(reply):
    return {"messages": chat(f"user: {Q}", f"assistant: {reply}")}


@pytest.mark.parametrize(
    "reply",
    ["9", "B", "Cape Town", "We count them.\n#### 9", r"You get \boxed{9}.", "4 + 5 = 9 goats"],
)
def test_a_last_reply_that_is_an_answer_is_the_gold_and_is_never_shown(desk, reply):
    path = desk.save("q.jsonl", [ending_with(reply)])
    for overrides, gold in (([], reply), (["data.gold=false"], None)):
        [row] = desk.rows(path, *overrides)
        assert (row["gold"], row["messages"]) == (gold, chat(f"user: {Q}"))
        assert "left out of the prompt" in desk.notes


@pytest.mark.parametrize(
    "reply",
    [
        "Sorry, we will look into it",
        "Anything else?",
        "Ticket closed.",
        "A refund of $20 was issued to the card on file today.",
        "확인해 드리겠습니다.",
    ],
)
def test_a_last_reply_that_is_only_talk_is_no_gold_and_stays(desk, reply):
    path = desk.save("q.jsonl", [ending_with(reply)])
    for overrides in ([], ["data.gold=false"]):
        [row] = desk.rows(path, "prompt.user=Label: {question}", *overrides)
        expected = chat(f"user: {Q}", f"assistant: {reply}", f"user: Label: {Q}")
        assert (row["gold"], row["messages"]) == (None, expected)
    for override in ("data.gold=messages", "answers.kind=free"):
        [row] = desk.rows(path, override)
        assert (row["gold"], row["messages"]) == (reply, chat(f"user: {Q}"))


def test_a_recorded_sample_is_not_its_own_gold(desk):
    path = desk.save("s.jsonl", [ending_with(reply) | {"response": reply} for reply in "98"])
    [row] = desk.rows(path, REPLAY)
    assert (row["gold"], row["recorded_samples"]) == (None, ["9", "8"])


def test_repeated_questions_are_counted(desk):
    rows = [{"id": n, "question": f"Is {n % 3}{' ' * n} odd?"} for n in range(9)]
    desk.rows(desk.save("q.jsonl", rows))
    assert desk.questions.warnings[0].startswith("Only 3 of the 9 questions are distinct.")
    desk.rows(desk.save("q.jsonl", [{"question": "Which?", "choices": [n, "x"]} for n in "abc"]))
    assert not desk.questions.warnings
    desk.rows(desk.save("q.jsonl", [{"question": f"{n % 99}?"} for n in range(100)]))
    assert not desk.questions.warnings and "Only 99 of the 100" in desk.notes
