"""Grading beside Math-Verify: speed, labelled cases, HardVerify-Math, and publishers' labels.

    python -m benchmarks.answers DATA [--differences]

DATA holds answer-cases*.jsonl, vote-cases.jsonl, pairs/hardverify-math.json and recorded/.
Needs `pip install math-verify`, which is run with its default settings.

The figures are in docs/answers.md. These were measured with them, on 2 cores of an AMD EPYC.

A 64 kB trace is read in 0.13 ms if it is a think block, 0.44 ms if it ends in a box, and 1 ms if it
marks no answer. A vote on 1,024 distinct fractions takes 0.10 s, and one on 4,096 takes 0.42 s.
`9^9^9^9`, 10,000 nested braces and a megabyte of digits each take under 0.2 s once the evaluator
has started. A formula that runs until it is killed takes about 1 s.

In the vote cases, Math-Verify's `verify` does its pooling. The one wrong answer of HardVerify-Math
that manyvote accepts is the gold's own set in another order. Most of the 70 right answers that it
rejects are roundings, prose or damaged golds.

The one MATH label that differs is `10000` against the gold `10{,}000`, which the publisher marks
wrong. Of the 114 date labels that differ, 105 are right dates that the publisher's extractor
missed, such as `6/19/2019`. Eight votes differ:

    Dates 206   lost    two more samples give the wrong date, in forms that the publisher missed
    Dates 315   lost    "the day after 01/31/2012, which is 02/01/2012" counted for the first date
    Dates 312   gained  nine samples write 10/8/1924 with no leading zero
    GenRM 124   lost    the wrong answer -35 wins once its spellings pool
    GenRM 679, 691 and 720
                lost    the publisher reads 1/5 as 1 and 8.20 as 8, and splits 1.5 from 1.50
    GenRM 437   gained  0730 pools with another spelling of 730
"""

import argparse
import gzip
import json
import logging
import time
import timeit
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import math_verify

from manyvote import grade, vote
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.answers import Extractor, decide_format, is_correct
from manyvote.jobs.sample import Sample
from manyvote.jobs.scoring.grading import Grader
from manyvote.jobs.spec.sections.answers import AnswersSpec
from manyvote.jobs.voting import methods
from manyvote.jobs.voting.ballots import BallotReader, Ballots, spellings

RECORDED = ["gsm8k-solutions", "math-qwen-8", "date-gpt35-10", "gsm8k-genrm"]
HOSTILE = {
    "9^9^9^9": "9^9^9^9",
    "10,000 nested braces": "{" * 10_000 + "1" + "}" * 10_000,
    "a megabyte of digits": "7" * 10**6,
    "a sum that overruns": "+".join(f"1/{n}^{{90000}}" for n in range(101, 140, 2)),
}


def rows(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def their_gold(gold: str) -> list:
    worked = "####" in gold or "$" in gold.replace("\\$", "")
    return math_verify.parse(gold if worked else f"${gold}$")


def their_grade(text: str, gold: str, kind: str = "math") -> bool:
    return math_verify.verify(their_gold(gold), math_verify.parse(text))


def their_vote(texts: list[str], gold: str) -> tuple[bool, int]:
    """Math-Verify has no vote, so this pools with its `verify`."""
    classes: list[list] = []
    for answer in filter(None, map(math_verify.parse, texts)):
        home = next((c for c in classes if math_verify.verify(c[0], answer)), None)
        classes.append([answer]) if home is None else home.append(answer)
    winner = max(classes, key=len, default=[])
    return bool(winner) and math_verify.verify(their_gold(gold), winner[0]), len(winner)


def speed(data: Path) -> None:
    """First of all, so that no cache has seen these texts; in turns, so that load hits both."""
    graders = {"manyvote": grade, "Math-Verify": their_grade}
    seconds, agreed, count = Counter(), Counter(), 0
    for grader in graders.values():
        grader("The answer is $\\frac{1}{7}$.", "0.25", "number")
    for row in rows(data / "recorded/gsm8k-solutions.jsonl.gz"):
        count += len(row["samples"])
        for name, grader in graders.items():
            began = time.process_time()
            verdicts = [grader(text, row["gold"], "number") for text in row["samples"]]
            seconds[name] += time.process_time() - began
            agreed[name] += sum(a == b for a, b in zip(verdicts, row["labels"], strict=True))
    print("GSM8K solutions")
    for name in graders:
        rate = count / seconds[name]
        print(f"  {name:12} {rate:7,.0f} samples per CPU second, {agreed[name]} of {count} labels")
    print(f"  {seconds['Math-Verify'] / seconds['manyvote']:.1f} times as fast")


def cases(data: Path) -> None:
    answers = [case for path in sorted(data.glob("answer-cases*.jsonl")) for case in rows(path)]
    votes = rows(data / "vote-cases.jsonl")
    ours = [grade(c["text"], c["gold"], c["kind"], c["choices"]) == c["correct"] for c in answers]
    theirs = [their_grade(c["text"], c["gold"]) == c["correct"] for c in answers]
    score("Answer cases", answers, ours, theirs)
    ours, theirs = [], []
    for case in votes:
        won = vote(case["samples"], case["kind"], case["choices"])
        correct = is_correct(won.answer, case["gold"], case["kind"], case["choices"])
        ours.append((correct, won.votes) == (case["correct"], case["votes"]))
        theirs.append(their_vote(case["samples"], case["gold"]) == (case["correct"], case["votes"]))
    score("Vote cases", votes, ours, theirs)


def score(title: str, labelled: list[dict], ours: list[bool], theirs: list[bool]) -> None:
    mathematical = [case["kind"] in ("number", "math") for case in labelled]
    print(title)
    for name, passed in ("manyvote", ours), ("Math-Verify", theirs):
        among = sum(a and b for a, b in zip(passed, mathematical, strict=True))
        print(
            f"  {name:12} {sum(passed)} of {len(passed)}; "
            f"number and math alone, {among} of {sum(mathematical)}"
        )


def hardverify(data: Path) -> None:
    pairs = json.loads((data / "pairs/hardverify-math.json").read_text(encoding="utf-8"))
    print("HardVerify-Math")
    for name, grader in ("manyvote", grade), ("Math-Verify", their_grade):
        right, wrong = (
            sum(grader(f"\\boxed{{{pair[side]}}}", pair["ground_truth"], "math") for pair in pairs)
            for side in ("fn_output", "tn_output")
        )
        print(f"  {name:12} accepts {right} right and {wrong} wrong answers, of {len(pairs)} each")


def publishers_vote(row: dict) -> tuple[str | None, bool]:
    """By exact string, with the publisher's own answers and labels."""
    answers = row.get("answers") or [
        text.rpartition("\nA: ")[2].replace(",", "") if "\nA: " in text else None
        for text in row["samples"]
    ]
    tally = Counter(answer for answer in answers if answer not in (None, "No answer!"))
    winner = max(tally, key=tally.get, default=None)
    return winner, winner is not None and row["labels"][answers.index(winner)]


def recorded(data: Path, differences: bool) -> None:
    print("Recorded samples")
    for name in RECORDED:
        questions = rows(data / f"recorded/{name}.jsonl.gz")
        decided = decide_format(AnswersSpec(), ((row["gold"], None) for row in questions))
        kind, reader = decided.kind, BallotReader(AnswersSpec(), decided)
        labels, ours, published, unlike = Counter(), 0, 0, []
        for row in questions:
            read = (reader.read(Sample(text, "stop_token", 0)) for text in row["samples"])
            ballots, grader = Ballots(kind).add(read).counted, Grader([row["gold"]], decided, None)
            for ballot, label in zip(ballots, row["labels"], strict=True):
                labels[grader.is_right(ballot.answer) - label] += 1
            first, (winner, label) = methods.vote(ballots).first, publishers_vote(row)
            answer = None if first is None else spellings(ballots)[ballots[first].answer_class]
            correct = grader.is_right(answer)
            ours, published = ours + correct, published + label
            if correct != label:
                unlike.append(f"{row['id']}: gold {row['gold']}, ours {answer}, theirs {winner}")
        print(
            f"  {name} ({kind}): majority {ours}, published {published}, of {len(questions)}; "
            f"{labels[0]} labels agree, {labels[1]} only we accept, {labels[-1]} only they do"
        )
        for line in unlike if differences else []:
            print(f"      {line}")


def long_traces(data: Path) -> None:
    solutions = [row["samples"][0] for row in rows(data / "recorded/math-qwen-8.jsonl.gz")]
    trace = "\n\n".join(solutions).replace("boxed", "text")[:64_000]
    shapes = {
        "ends in a box": f"{trace}\n\nSo \\boxed{{17}}.",
        "in a think block": f"<think>{trace}</think>\n\nSo \\boxed{{17}}.",
        "marks no answer": trace,
    }
    extractor = Extractor(AnswersSpec(), AnswerFormat("math"))
    print("Reading a 64 kB trace, CPU milliseconds")
    for name, text in shapes.items():
        print(f"  {name:22} {1000 * cpu_seconds(lambda t=text: extractor.read(t), 50):.2f}")


def pooling() -> None:
    print("A vote on distinct fractions, CPU seconds")
    seconds = []
    for count in (1024, 4096):
        texts = [f"\\boxed{{\\frac{{{count + n}}}{{10007}}}}" for n in range(3 * count, 4 * count)]
        seconds.append(cpu_seconds(lambda t=texts: vote(t, "math"), 1))
        print(f"  {count:5} {seconds[-1]:.2f}")
    print(f"  four times as many take {seconds[1] / seconds[0]:.1f} times as long")


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    return timeit.timeit(work, timer=time.process_time, number=repeats) / repeats


def hostile() -> None:
    print("Hostile answers, wall seconds")
    for name, answer in HOSTILE.items():
        began = time.perf_counter()
        grade(f"\\boxed{{{answer}}}", "2", "math")
        print(f"  {name:22} {time.perf_counter() - began:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--differences", action="store_true", help="list the votes that differ")
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)  # Math-Verify logs each text that it cannot parse
    speed(arguments.data)
    cases(arguments.data)
    hardverify(arguments.data)
    recorded(arguments.data, arguments.differences)
    long_traces(arguments.data)
    pooling()
    hostile()


if __name__ == "__main__":
    main()
