"""Training data from reasoning models, from stopped votes, and from samples with no verdict."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest

import manyvote
from manyvote.cluster.pipeline.revote import vote_together
from manyvote.jobs.voting.agreement import least_agreement
from tests.cli.test_export_samples import exported
from tests.deployed import command
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import finished
from tests.scored import vote_on

ASK = {"role": "user", "content": "Sum?"}
CHANNELS = (
    "<|channel|>analysis<|message|>Add.<|end|><|start|>assistant<|channel|>final<|message|>#### {}"
)


def recorded(tmp_path, form, name="run", **columns):
    row = {"question": "Sum?", "samples": [form.format(answer) for answer in (5, 5, 5, 6)]}
    return vote_on(tmp_path, [row | columns], name=name)


def drawn(tmp_path, rendered, text, turns=(ASK,), **options):
    columns = {"prompt": [rendered], "messages": [list(turns) or None]}
    return finished(tmp_path / "run", [[says(5, text=text)]], columns=columns, **options)


def chat(run, tmp_path):
    return exported(run, tmp_path / "chat.jsonl", "--chat")[0]["messages"]


@pytest.mark.parametrize(
    ("form", "opening"),
    [
        ("Add.\n</think>\n\n#### {}", "<think>\n"),
        ("Add.[/THINK]#### {}", "[THINK]\n"),
        ("Add.</seed:think>#### {}", "<seed:think>\n"),
        ("Add.<|END_THINKING|>#### {}", "<|START_THINKING|>\n"),
        ("<think>Add.</think>#### {}", ""),
        ("Add.\n#### {}", ""),
    ],
)
def test_a_recorded_reply_opens_the_block_that_it_closes(tmp_path, form, opening):
    run = recorded(tmp_path, form)
    assert chat(run, tmp_path) == [ASK, {"role": "assistant", "content": opening + form.format(5)}]
    (pair,) = exported(run, tmp_path / "pairs.jsonl", "--pairs")
    assert pair["rejected"] == [{"role": "assistant", "content": opening + form.format(6)}]


@pytest.mark.parametrize(
    ("prompt", "text", "reply"),
    [
        ("Sum?<bot><think>\n", "Add.</think>#### 5", "<think>\nAdd.</think>#### 5"),
        ("Sum?<bot><thought>", "Add.</thought>#### 5", "<thought>Add.</thought>#### 5"),
        ("Sum?<bot><think>\n", "<think>Add.</think>#### 5", "<think>Add.</think>#### 5"),
        ("Sum?<bot><think>\n\n</think>\n\n", "#### 5", "#### 5"),
        (None, "Add.</think>#### 5", "<think>\nAdd.</think>#### 5"),
        (None, "It ends in `</think>` tags.\n#### 5", "It ends in `</think>` tags.\n#### 5"),
    ],
)
def test_a_drawn_reply_gets_the_marker_that_its_prompt_ended_with(tmp_path, prompt, text, reply):
    assert chat(drawn(tmp_path, prompt, text), tmp_path)[-1]["content"] == reply


def test_the_marker_comes_before_a_prefill_and_leaves_a_plain_prompt(tmp_path):
    run = drawn(tmp_path, "Sum?<think>\nSo ", "add.</think>#### 5", [], prompt={"prefill": "So "})
    reply = {"role": "assistant", "content": "<think>\nSo add.</think>#### 5"}
    assert chat(run, tmp_path) == [ASK, reply]


@pytest.mark.parametrize(
    "form", [CHANNELS, f"{CHANNELS}<|return|>", "analysisAdd.assistantfinal#### {}"]
)
def test_gpt_oss_has_its_thinking_in_a_field_and_earlier_turns_are_kept(tmp_path, form):
    earlier = [{"role": "user", "content": "2 and 3."}, {"role": "assistant", "content": "Yes?"}]
    run = recorded(tmp_path, form, messages=[*earlier, ASK], question=None)
    prompt = [earlier[0], earlier[1] | {"thinking": ""}, ASK]
    reply = {"role": "assistant", "content": "#### 5", "thinking": "Add."}
    assert chat(run, tmp_path) == [*prompt, reply]
    (pair,) = exported(run, tmp_path / "pairs.jsonl", "--pairs")
    assert (pair["prompt"], pair["rejected"]) == (prompt, [reply | {"content": "#### 6"}])
    assert exported(run, tmp_path / "chat.parquet", "--chat")[0]["messages"][-1] == reply


def test_gpt_oss_behind_a_server_has_its_thinking_in_a_field(tmp_path):
    run = drawn(tmp_path, None, "<think>Add.</think>#### 5", model="openai/gpt-oss-20b")
    assert chat(run, tmp_path)[-1] == {"role": "assistant", "content": "#### 5", "thinking": "Add."}


def test_each_run_of_a_folder_and_each_member_keeps_its_own_form(tmp_path):
    recorded(tmp_path, CHANNELS, "a")
    recorded(tmp_path, "Count.\n</think>#### {}", "b")
    members = [str(tmp_path / name) for name in "ab"]
    assert command("export", tmp_path, tmp_path / "all.parquet", "--chat").returncode == 0
    both = vote_together(members, [], tmp_path / "both")
    for chats in (
        pq.read_table(tmp_path / "all.parquet").to_pylist(),
        exported(both, tmp_path / "both.parquet", "--chat"),
    ):
        replies = {(c["messages"][-1]["thinking"], c["messages"][-1]["content"]) for c in chats}
        assert replies == {("Add.", "#### 5"), ("", "<think>\nCount.\n</think>#### 5")}


@pytest.mark.parametrize(
    ("turn", "warning"),
    [
        ("{{ m.content | trim }}", None),
        ("{{ m.content.split('</think>')[-1] }}", "does not give back the sampled reply"),
        ("{{ raise_exception('No tags') }}", "refuses these chats: No tags"),
    ],
)
def test_a_template_that_would_spoil_the_reply_is_warned_of(tmp_path, turn, warning):
    run = drawn(tmp_path, "Sum?<think>\n", "Add.\n</think>#### 5\n")
    template = f"{{% for m in messages %}}{turn}{{% endfor %}}"
    run.folder.write_json("tokenizer/tokenizer_config.json", {"chat_template": template})
    done = command("export", run.location, tmp_path / "chat.jsonl", "--chat")
    assert done.returncode == 0
    assert warning in done.stderr if warning else not done.stderr


@pytest.mark.parametrize(("votes", "used"), [(3, 3), (8, 8), (7, 10), (1, 4)])
def test_the_bound_is_wilsons_for_the_samples_that_were_spared(votes, used):
    rate = binomtest(votes, used).proportion_ci(0.8, "wilson").low
    assert least_agreement(votes, used, 64) == pytest.approx((votes + (64 - used) * rate) / 64)
    assert least_agreement(votes, used, used) == votes / used


def test_three_of_three_is_not_sixty_four_of_sixty_four(tmp_path):
    def kept(run, least):
        done = command("export", run.location, path, "--min-agreement", least, "--force")
        return len(path.read_text().splitlines()) if done.returncode == 0 else done.stderr

    path, rule = tmp_path / "labels.jsonl", ["stopping.rule=window", "stopping.window=3"]
    rows = [{"question": f"{n}?", "samples": [f"{i} #### 1" for i in range(n)]} for n in (64, 1)]
    stopped = vote_on(tmp_path, rows, *rule, name="stopped")
    assert stopped.results()["agreement"].to_pylist() == [1, 1]
    assert (kept(stopped, 0.6), kept(stopped, 0.75), kept(stopped, 1)) == (2, 1, 1)
    assert kept(vote_on(tmp_path, rows), 1) == 2
    assert "0.6 or more" in command("export", stopped.location, path, "--chat", "--force").stdout

    members = [
        vote_on(tmp_path, [rows[0] | {"samples": [f"{n} #### 1"] * 64}], *rule, name=n).location
        for n in "ab"
    ]
    both = vote_together(members, [], tmp_path / "both")
    assert kept(both, 0.75) == 1 and "stopping.rule=none" in kept(both, 0.9)


def test_a_sample_with_no_verdict_is_neither_wrong_nor_rejected(tmp_path):
    def grade(answer, gold):
        return {"1": True, "2": False}[answer]

    row = {"question": "Q?", "gold": "1", "samples": [f"#### {answer}" for answer in "111223"]}
    vote_on(tmp_path, [row])
    run = manyvote.open_run(tmp_path / "run").vote({"answers.grader": grade})
    samples = exported(run, tmp_path / "samples.jsonl", "--samples")
    assert [sample["correct"] for sample in samples] == [True] * 3 + [False] * 2 + [None]
    for flags in ([], ["--only-correct"]):
        pairs = exported(run, tmp_path / "pairs.jsonl", "--pairs", "--per-question", 9, *flags)
        assert [pair["rejected_index"] for pair in pairs] == [3]

    # As the release stored it: wrong, and with no count of what is ungraded.
    results, path = run.results(), tmp_path / "run/results/part-000000.parquet"
    place = results.column_names.index("samples_correct")
    grades = pa.array([[True] * 3 + [False] * 3], results.field(place).type)
    pq.write_table(results.set_column(place, "samples_correct", grades), path)
    old = {k: v for k, v in run.summary.items() if k not in ("ungraded", "incomplete")}
    run.folder.write_json("summary.json", old)
    (row,) = exported(run, tmp_path / "results.jsonl")
    assert (row["correct"], row["samples_correct"]) == (True, [True] * 3 + [False] * 2 + [None])
