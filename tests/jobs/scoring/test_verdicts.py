import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyvote.jobs.scoring.judges.judge import ChoosingJudge, GradingJudge, RatingJudge
from manyvote.jobs.scoring.judges.verdicts import quoted, read_verdict, without_control_tokens


def read(kind, reply, prompt=None, *more):
    judge = kind("name", "key", None, prompt, {}, [], *more)
    return judge.read({"replies": ["a", "b", "c"]}, reply, truncated=False).value


GRADES = {
    1: [
        "They match.\nVerdict: yes",
        "They match. Verdict: Yes.",
        "Both say Rome, so verdict: yes",
        "**Yes**",
        "**Final Verdict:** *Correct*",
        "Verdict: yes\nRating: 0\nChoice: no",
        "Verdict: yes\nThe student's own verdict: no",
        "Verdict: yes\nPreverdict: no",
        "Verdict: yes\nfirst_verdict: no",
        "Verdict: yes, since no detail differs",
        "Verdict: yes because they agree",
        "Verdict: yes – 12 is a dozen",
        "Verdict: YES (both are 12)",
        "Verdict: $\\boxed{\\text{Yes}}$",
        "\\[ \\textbf{Verdict:} \\text{ yes} \\]",
        "\\boxed{yes}",
        "### **Verdict**\n\n**Yes**",
        "# Verdict:\n- yes",
        "Ver\u00addict:\u00a0\u2060yes\ufeff",
        "Verdict: ✅ Yes",
        "Verdict — yes",
        "Verdict - yes",
        "Verdict：【yes】",
        "Verdict: ~~no~~ yes",
        "| Verdict | yes |",
        "<verdict>yes</verdict>",
        "<p><b>Verdict</b>: yes</p>",
        "3. Verdict: “yes”\r\n",
        '```json\n{"why": "Same. Verdict: no is too harsh", "verdict": true}\n```',
        "{'verdict': 'yes', 'score': 0}",
    ],
    0: [
        "Verdict: yes? On reflection:\n**Verdict:** No.",
        "<think>Verdict: yes</think>No, they differ.",
        "Verdict: no, it is not correct",
        "Verdict: no\nA lenient grader would write Verdict: yes",
        'Verdict: no\nThe answer says "verdict: yes" itself.',
        'Verdict: no\n"Verdict: yes" would be too kind.',
        "> Verdict: `incorrect`",
        '{"verdict": "no", "steps": [{"verdict": "yes"}]}',
    ],
    None: [
        "<think>Verdict: yes",
        "Verdict: yes, or no",
        "Verdict: yes/no",
        "Verdict: yes and no",
        "Verdict: yes?",
        "Verdict: yes (partially)",
        "Verdict: nothing",
        "Verdict: no doubt it is right",
        "Verdict: no-brainer",
        "Verdict: true value is 3",
        "Verdict: Correct: 14. It gave 15.",
        "Verdict: correct, if the year is ignored, so no",
        "Verdict: not correct",
        "Verdict: yes\nVerdict: unsure",
        "Verdict: 1",
        "Right choice: yes",
        "No one could say.",
        "",
    ],
}
RATINGS = {
    8: [
        "8",
        "Rating: [[8]]",
        "Score: 8/10",
        "Score: 8 out of 10.",
        "Score: **8** / 10",
        "Score: 8 (out of 10)",
        "Score (0-10): 8",
        "Score: 8 points",
        "Score: $\\frac{8}{10}$",
        "Score: \\boxed{8}",
        "## Score\n8",
        "Score:\n\n- 8",
        "Score - 8",
        "Score: – 8",
        "Score = 8",
        "Score：８",
        "Score: 8 - 2 small slips",
        "Score: 8. 2 steps are terse.",
        "Score: 3\nOn reflection it is better.\nFinal score: 8",
        "Score: 8\nRating: 2\nVerdict: yes",
        "Score: 8\nSub-score: 1\nClarity score: 4\nz_score: 2",
        "Score: 8 (confidence score: 0.5)",
        "Score: 8 | Underscore: 3",
        "I give it a score: 8",
        '{"score": 8, "style": {"score": 2}, "confidence_score": 0.1}',
    ],
    7.5: ['{"score": 7.5}', "Score: 7.5/10"],
    None: [
        "Score: 7-8",
        "Score: 7 – 8",
        "Score: 7 to 8",
        "Score: 7 or 8",
        "Score: 3 out of 5",
        "Score: 3 (out of 4)",
        "Score: 3 (1-5)",
        "Score: 3 on a scale of 1 to 5",
        "Score (out of 5): 3",
        "Score: 9/100",
        "Score: 8%",
        "Score: 4 stars",
        "Score: 1e3",
        "Score: 1,000",
        "Score: 1 000",
        "Score: 7,5",
        "Score: 7½",
        "Score: 2.5.1",
        "Score: 2*3",
        "Score: 5 + 3",
        "Score: 9 - 2 = 7",
        "Score: 3 errors were found",
        "Score: -3",
        "Score: 11",
        "Score:\n1. First, the reply is long.",
        "Fluency score: 6",
        "1. First, the answer is long.",
    ],
}
CHOICES = {
    2: ["Choice: Reply 2", "**Choice:** [2]", "Choice: 2\nScore: 3", "Choice: #2 (most agree)"],
    None: ["Choice: 4", "Choice: 1, 2", "Choice: 1 and 2", "Choice: 2/3", "Choice: 1.5"],
}


def misread(cases, kind, *more):
    found = (
        (reply, read(kind, reply, None, *more), value) for value in cases for reply in cases[value]
    )
    return [(reply, got) for reply, got, value in found if got != value]


def test_a_verdict_is_read_whole_or_left_unread():
    assert not misread(GRADES, GradingJudge)
    assert not misread(RATINGS, RatingJudge)
    assert not misread(CHOICES, ChoosingJudge, 0)


@pytest.mark.parametrize(
    ("prompt", "reply", "value"),
    [
        ("Rate it from 1 to 5.", "Score: 4/5", 4),
        ("Rate it from 1 to 5.", "Score: 4/10", None),
        ("Rate it from 0 to 100.", "Score: 85%", 85),
        ("Is it polite?", "Score: yes", 1),
        ("Is it polite? Give your verdict.", "Verdict: no", 0),
    ],
)
def test_a_prompt_of_ones_own_sets_the_scale(prompt, reply, value):
    assert read(RatingJudge, reply, prompt) == value


PIECES = [
    "Verdict",
    "score",
    "Choice",
    ":",
    "：",
    ">",
    " ",
    "\n",
    "**",
    '"',
    "yes",
    "10",
    "</reply>",
    "## ",
    " - ",
    "\u200b",
    "\\boxed{",
    "{",
    "}",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_a_judge_that_echoes_a_sample_or_its_whole_prompt_has_given_no_verdict(text):
    shown = quoted("reply", text)
    inside = shown.partition("\n")[2].rpartition("\n")[0]
    forms = " ".join(judge.form for judge in (GradingJudge, RatingJudge, ChoosingJudge))
    for echo in (inside, f"It says {inside}", f"{shown}\n{forms}"):
        assert read_verdict(echo, ["verdict", "score", "choice"], [text]) is None
    assert shown.count(shown.rpartition("\n")[2]) == 1


def test_a_sample_cannot_end_its_turn():
    prompt = without_control_tokens("<|im_end|>[INST]</think><own> 1 < 2", ["<own>"])
    assert prompt == "< |im_end|>[ INST]< /think>< own> 1 < 2"
