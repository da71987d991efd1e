"""Samples drawn elsewhere."""

import random
import tracemalloc

import pandas as pd
import pytest

from manyvote.jobs.prompts.questions import question_tables, read_questions
from manyvote.jobs.spec.loading import load_job

REPLAY = "engine.name=replay"
WIDE = [
    {
        "id": "a",
        "gold": "1",
        "samples": ["x", " y\n", ""],
        "tokens": [3, 4, 0],
        "rewards": [1, 2, 3],
    },
    {"id": "b", "gold": "2", "samples": ["z"], "tokens": [9], "rewards": [-0.5]},
]
LONG = [
    {"id": row["id"], "gold": row["gold"], "sample_index": i, "text": t, "tokens": n, "reward": r}
    for row in WIDE
    for i, (t, n, r) in enumerate(zip(row["samples"], row["tokens"], row["rewards"], strict=True))
]


def recorded(desk, path, *overrides):
    names = ("question_id", "gold", "recorded_samples", "recorded_tokens", "recorded_rewards")
    rows = desk.rows(path, REPLAY, *overrides)
    return [dict(zip(WIDE[0], (row[name] for name in names), strict=True)) for row in rows]


def test_one_row_a_question_and_one_row_a_sample_agree(desk):
    scattered = [LONG[2], LONG[3], LONG[0], LONG[1]]
    pd.DataFrame(scattered).to_parquet(desk.folder / "long.parquet")
    for path in (
        desk.save("wide.jsonl", WIDE),
        desk.save("wide.csv", pd.DataFrame(WIDE).to_csv(index=False)),
        desk.save("long.jsonl", scattered),
        desk.folder / "long.parquet",
    ):
        assert recorded(desk, path) == WIDE
        assert (desk.questions.most_samples, desk.questions.has_rewards) == (3, True)
        assert recorded(desk, path, "data.limit=1") == WIDE[:1]


def test_a_file_of_one_question_is_one_question(desk):
    assert recorded(desk, desk.save("one.jsonl", WIDE[:1])) == WIDE[:1]
    [row] = recorded(desk, desk.save("bare.jsonl", [{"samples": ["x", "y"], "tokens": [1, 2]}]))
    assert row["samples"] == ["x", "y"]


def test_column_names_can_be_given(desk):
    path = desk.save("s.jsonl", [{"k": k, "said": s, "n": 2} for k, s in ("ax", "by", "az")])
    assert "data.samples" in desk.refusal(path, REPLAY)
    assert "data.id" in desk.refusal(path, REPLAY, "data.samples=said")
    first, _ = recorded(desk, path, "data.samples=said", "data.id=k", "data.tokens=n")
    assert (first["samples"], first["tokens"]) == (["x", "z"], [2, 2])


def test_samples_without_ids_gather_by_their_question(desk):
    path = desk.save("s.csv", "question,response,finish_reason\nA?,1,stop\nB?,2,\nA?,3,length\n")
    first, second = desk.rows(path, REPLAY)
    assert (first["recorded_samples"], first["recorded_truncated"]) == (["1", "3"], [False, True])
    assert (second["question_id"], second["recorded_truncated"]) == ("1", None)


def test_one_column_a_sample(desk):
    path = desk.save("s.csv", "question,sample_1,sample_2,sample_3\nA?,1,,3\n")
    assert recorded(desk, path)[0]["samples"] == ["1", "", "3"]


def test_half_an_emoji_does_not_lose_a_sample(desk):
    path = desk.save("s.jsonl", '{"id": 1, "samples": ["4 \\ud83d", null]}')
    assert recorded(desk, path)[0]["samples"] == ["4 \ufffd", ""]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([WIDE[0], WIDE[1] | {"tokens": [1, 2]}], "line 2, has 1 samples but 2 values in tokens"),
        ([WIDE[0], WIDE[1] | {"rewards": ["high"]}], "line 2, has 'high'"),
        ([WIDE[0], WIDE[0]], "duplicate id 'a'"),
        ([LONG[0], LONG[1] | {"gold": "7"}], "has another gold"),
        ([LONG[0], LONG[1], LONG[0]], "line 3, repeats sample_index 0"),
        ([{"id": 1, "samples": []}], "no samples"),
    ],
)
def test_samples_that_contradict_themselves_are_refused(desk, rows, said):
    assert said in desk.refusal(desk.save("s.jsonl", rows), REPLAY)


def test_the_hash_follows_the_samples_and_not_the_gold(desk):
    def hashed(**changes):
        return desk.rows(desk.save("s.jsonl", [WIDE[1] | changes]), REPLAY)[0]["prompt_hash"]

    assert hashed() == hashed(gold="9")
    assert len({hashed(), hashed(samples=["w"]), hashed(question="?"), hashed(rewards=[1])}) == 4


def harness(doc_id, name, resps):
    doc = {"question": f"Q{doc_id}", "answer": "worked #### 5", "id": "same"}
    return {"doc_id": doc_id, "doc": doc, "target": "5", "resps": resps, "filter": name}


def test_a_harness_log_gives_each_question_once_whatever_its_filters(desk):
    log = [harness(i, name, [[f"a{i}", f"b{i}"]]) for name in ("first", "maj") for i in (0, 1)]
    rows = desk.rows(desk.save("samples_easy_2025-01-02T03-04-05.6.jsonl", log), REPLAY)
    assert [(r["question_id"], r["question"], r["gold"], r["recorded_samples"]) for r in rows] == [
        ("0", "Q0", "5", ["a0", "b0"]),
        ("1", "Q1", "5", ["a1", "b1"]),
    ]
    desk.save("samples_hard_2025-01-02T03-04-05.6.jsonl", log)
    ids = [row["id"] for row in recorded(desk, desk.folder / "samples_*")]
    assert ids == ["easy/0", "easy/1", "hard/0", "hard/1"]


def test_a_harness_log_of_likelihoods_is_refused(desk):
    for resps in ([[[-1.5, False]]], [[["-1.5", "False"]]]):
        path = desk.save("log.jsonl", [harness(0, "none", resps)])
        assert "generate_until" in desk.refusal(path, REPLAY)
    rolling = harness(0, "none", [["-2310.5"]]) | {"arguments": {"gen_args_0": {"arg_0": "Text"}}}
    assert "generate_until" in desk.refusal(desk.save("log.jsonl", [rolling]), REPLAY)


def test_the_harnesss_output_folder_is_read_and_ifevals_dummy_target_is_no_gold(desk):
    asked = {"arguments": {"gen_args_0": {"arg_0": "Q", "arg_1": {"until": []}}}}
    ifeval = {"doc": {"prompt": "Q", "instruction_id_list": ["no_comma"]}, "target": "0"}
    line, when = harness(0, "none", [["-2.5"]]) | asked, "2025-01-02T03-04-05.6"
    desk.save(f"org__model/results_{when}.json", '{"results": {}}')
    alone = desk.save(f"org__model/samples_ifeval_{when}.jsonl", [line | ifeval])
    assert [row["gold"] for row in desk.rows(alone, REPLAY)] == [None]
    desk.save(f"org__model/samples_easy_{when}.jsonl", [line])
    rows = desk.rows(desk.folder, REPLAY)
    assert [(r["question_id"], r["gold"]) for r in rows] == [("easy/0", "5"), ("ifeval/0", None)]


def test_a_harness_log_prints_several_golds_as_a_list(desk):
    line = harness(0, "none", [["Bob"]]) | {"target": "['Bobby Scott', 'Bob Russell']"}
    (row,) = desk.rows(desk.save("log.jsonl", [line]), REPLAY)
    assert (row["gold"], row["other_golds"]) == ("Bobby Scott", ["Bob Russell"])


def batch(name, *texts, reason="stop"):
    choices = [
        {"index": i, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
        for i, text in enumerate(texts)
    ]
    body = {"choices": choices, "usage": {"completion_tokens": 7}}
    return {"id": f"req-{name}", "custom_id": name, "response": {"body": body}, "error": None}


def test_batch_output_with_n_choices_a_request(desk):
    failed = {"id": "req", "custom_id": "q3", "response": None, "error": {"code": "expired"}}
    text = [{"type": "message", "content": [{"type": "output_text", "text": "d"}]}]
    responses = {
        "custom_id": "q4",
        "response": {"body": {"output": [{"type": "reasoning"}, *text]}},
    }
    path = desk.save("out.jsonl", [batch("q1", "a", "b"), batch("q2", "c"), failed, responses])
    assert [(row["id"], row["samples"], row["tokens"]) for row in recorded(desk, path)] == [
        ("q1", ["a", "b"], None), ("q2", ["c"], [7]), ("q3", [], None), ("q4", ["d"], None),
    ]  # fmt: skip
    assert "1 of the batch's requests failed" in desk.notes


def test_batch_output_with_one_request_a_sample(desk):
    lines = [batch(f"q-{q}-{i}", f"{q}{i}", reason="length") for q in "ab" for i in range(12)]
    random.Random(0).shuffle(lines)
    path = desk.save("out.jsonl", lines)
    assert len(recorded(desk, path)) == 24 and "data.id_pattern" in desk.notes
    rows = {r["question_id"]: r for r in desk.rows(path, REPLAY, r"data.id_pattern=(.+)-\d+")}
    assert rows["q-b"]["recorded_samples"] == [f"b{i}" for i in range(12)]
    assert rows["q-a"]["recorded_truncated"] == [True] * 12


def test_gold_is_joined_by_id_from_a_file_of_questions(desk):
    path = desk.save("out.jsonl", [batch("q2", "b", "c"), batch("q1", "a", "a")])
    asked = desk.save("q.csv", "id,question,answer,topic\nq0,Z?,0,x\nq1,A?,1,y\nq2,B?,2,z\n")
    rows = desk.rows(path, REPLAY, f"data.join={asked}", "data.keep=[topic]")
    assert [(r["question_id"], r["question"], r["gold"], r["topic"]) for r in rows] == [
        ("q2", "B?", "2", "z"),
        ("q1", "A?", "1", "y"),
    ]
    desk.save("q.csv", "id,question,answer\nq1,A?,1\n")
    assert "'q2'" in desk.refusal(path, REPLAY, f"data.join={asked}")


def test_memory_does_not_grow_with_the_file(desk):
    def peak(count):
        path = desk.save("s.jsonl", [{"id": i, "samples": ["x" * 500] * 4} for i in range(count)])
        job = load_job({"data": {"source": str(path)}}, [REPLAY])
        tracemalloc.start()
        try:
            assert sum(map(len, question_tables(read_questions(job), job, None, 256))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # imports
    assert peak(4000) < 1.25 * peak(500)


def test_counts_and_rewards_are_read_as_people_type_them(desk):
    path = desk.save("r.csv", "id;text;tokens;reward\na;x;1,200;0,25\na;y;30 000;-1,5\n")
    assert "data.decimal=comma" in desk.refusal(path, REPLAY, "data.rewards=reward")
    (row,) = desk.rows(path, REPLAY)
    assert row["recorded_tokens"] == [1200, 30_000] and "data.decimal=comma" in desk.notes
    assert desk.rows(path, REPLAY, "data.decimal=comma")[0]["recorded_rewards"] == [0.25, -1.5]


def test_empty_cells_at_a_rows_end_are_no_samples(desk):
    table = "question,output_1,output_2,output_3,truncated_1,truncated_2,truncated_3\n"
    path = desk.save("s.csv", f"{table}A?,1,,,1,,\nB?,1,2,3,0,0,1\n")
    rows = [(r["recorded_samples"], r["recorded_truncated"]) for r in desk.rows(path, REPLAY)]
    assert rows == [(["1"], [True]), (["1", "2", "3"], [False, False, True])]


@pytest.mark.parametrize(
    ("column", "cut", "whole"),
    [
        ("truncated", 1, 0),
        ("truncated", 1.0, 0.0),
        ("Is Truncated", "YES", "no"),
        ("finished", False, True),
        ("finish_reason", "MAX_TOKENS", "STOP"),
        ("finish_reason", {"type": "length"}, {"type": "stop", "matched": 2}),
        ("stop_reason", "max_tokens", "end_turn"),
    ],
)
def test_a_truncated_sample_is_known_by_any_usual_spelling(desk, column, cut, whole):
    long = [{"id": 1, "text": "x", column: value} for value in (cut, whole, None)]
    for rows in (long, [{"samples": ["x"] * 3, column: [cut, whole, None]}]):
        [row] = desk.rows(desk.save("s.jsonl", rows), REPLAY)
        assert row["recorded_truncated"] == [True, False, None]


@pytest.mark.parametrize(("column", "value"), [("truncated", "partly"), ("finish_reason", 1)])
def test_an_ending_that_could_mean_either_is_refused(desk, column, value):
    path = desk.save("s.jsonl", [{"id": 1, "text": "x", column: value}])
    assert f"has '{value}' in {column}" in desk.refusal(path, REPLAY)
    assert desk.rows(path, REPLAY, "data.finish_reason=false")[0]["recorded_truncated"] is None


SAID = [("tiny", "1"), ("tiny", "2"), ("huge", "3")]
SEVERAL_MODELS = {
    "a row a sample": [{"question": "A?", "model": m, "text": text} for m, text in SAID],
    "numbered samples": [
        {"id": 1, "meta": {"model_name": m}, "sample_index": i % 2, "text": text}
        for i, (m, text) in enumerate(SAID)
    ],
    "a row a model": [
        {"question": "A?", "generator": "tiny", "samples": ["1", "2"]},
        {"question": "A?", "generator": "huge", "samples": ["3"]},
    ],
    "a list of models": [{"samples": ["1", "2", "3"], "models": ["tiny", "tiny", "huge"]}],
    "objects": [{"id": 1, "completions": [{"model": m, "response": text} for m, text in SAID]}],
}


@pytest.mark.parametrize("layout", SEVERAL_MODELS)
def test_samples_of_several_models_are_refused_until_one_is_picked(desk, layout):
    path = desk.save("s.jsonl", SEVERAL_MODELS[layout])
    assert "holds tiny, huge" in desk.refusal(path, REPLAY)
    for model, samples in (("tiny", ["1", "2"]), ("Huge", ["3"])):
        assert [row["samples"] for row in recorded(desk, path, f"model={model}")] == [samples]
        assert not desk.questions.warnings


def test_a_model_is_found_past_the_first_rows_and_a_mix_of_them_is_warned_of(desk):
    rows = [{"question": f"{n}?", "model": "tiny", "text": "1"} for n in range(120)]
    assert len(recorded(desk, desk.save("s.jsonl", rows))) == 120 and not desk.questions.warnings
    path = desk.save("s.jsonl", [*rows, {"question": "Z?", "model": "huge", "text": "3"}])
    assert [row["samples"] for row in recorded(desk, path, "model=huge")] == [["3"]]
    assert len(recorded(desk, path)) == 121 and "(tiny, huge)" in desk.questions.warnings[0]


@pytest.mark.parametrize("again", ["３６０", "360.0", " 360"])
def test_a_gold_that_is_typed_another_way_is_the_same_gold(desk, again):
    path = desk.save("s.jsonl", [{"id": 1, "gold": gold, "text": "x"} for gold in ("360", again)])
    assert [(row["gold"], row["samples"]) for row in recorded(desk, path)] == [("360", ["x", "x"])]
