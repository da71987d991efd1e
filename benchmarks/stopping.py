"""The figures in docs/stopping.md, through a run's own rule code.

    python benchmarks/stopping.py RECORDED [SECTION ...]

RECORDED holds reasoning/DATASET_MODEL.jsonl.gz and, beside that folder, files of short samples.
Exits with 1 if a target is missed. All sections take about ten minutes of one core.
Other orderings move the mean accuracies by a few hundredths of a point. The docstrings of
`evidence` and `certified` hold the tables that the page leaves out.
"""

import argparse
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any
from unittest.mock import patch

import numpy as np

from manyvote.analysis.simulate.source import open_source
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.spec.sections.vote import VoteSpec
from manyvote.jobs.voting.simulation import Recording, simulate
from manyvote.jobs.voting.stopping import Stopper, auto

Outcomes = dict[Path, dict[str, Any]]
AUTO = {"auto": StoppingSpec(rule="auto")}
SHORT_FILES = ("gsm8k-genrm", "date-gpt35-10", "math-qwen-8")
POINTS_A_SHARE = 6
"""Tuning gives up 0.06 points to save another 1% of the full vote's tokens."""


@cache
def read(file: Path) -> list[Recording]:
    with open_source(str(file)) as source:
        return list(source.recordings())


def replay(
    files: Iterable[Path],
    specs: Mapping[str, StoppingSpec],
    cap: int = 64,
    trials: int = 10_000,
    change: Callable[[Recording], Recording] = lambda recording: recording,
    votes: Mapping[str, VoteSpec] | None = None,
) -> Outcomes:
    """About `trials` orderings a file, so that small files are no noisier than large ones."""
    return {
        file: simulate(
            map(change, read(file)), specs, cap, math.ceil(trials / len(read(file))), seed, votes
        )["rules"]
        for seed, file in enumerate(files)
    }


def score(outcomes: Iterable[Mapping[str, Any]]) -> tuple[float, float]:
    """Across files: one over the mean share of tokens used, and the mean change in points."""
    pairs = [(1 / each["tokens_saved"], each["accuracy_delta"]) for each in outcomes]
    return 1 / fmean(share for share, _ in pairs), fmean(delta for _, delta in pairs)


def show(label: str, outcomes: Iterable[Mapping[str, Any]]) -> tuple[float, float]:
    outcomes = list(outcomes)
    fewer, delta = score(outcomes)
    changed = fmean(each["answers_changed"] for each in outcomes)
    fixed = fmean(each["fixed"]["accuracy_delta"] for each in outcomes)
    worst = min(each["accuracy_delta"] for each in outcomes)
    figures = f"{fewer:.2f}× | {delta:+z.2f} | {worst:+z.2f} | {changed:.1%} | {fixed:+z.2f}"
    print(f"| {label} | {figures} |", flush=True)
    return fewer, delta


def heading(title: str) -> None:
    print(f"\n| {title} | fewer tokens | accuracy | worst file | changed | fixed n |")
    print("|---" * 6 + "|")


def reasoning(folder: Path) -> list[Path]:
    return sorted((folder / "reasoning").glob("*.jsonl.gz")) or sys.exit(f"No {folder}/reasoning/.")


def model(file: Path) -> str:
    return file.name.removesuffix(".jsonl.gz").rpartition("_")[2]


def data_set(file: Path) -> str:
    return file.name.rpartition("_")[0]


def rules(folder: Path) -> bool:
    specs = {rule: StoppingSpec(rule=rule) for rule in ("decided", "window", "certified")}
    specs |= {f"beta {t}": StoppingSpec(rule="beta", threshold=t) for t in (0.95, 0.9, 0.85)}
    specs |= {f"auto {e}": StoppingSpec(rule="auto", effort=e) for e in (0.5, 2, 4)}
    heading("rule")
    outcomes = replay(reasoning(folder), specs)
    for name in specs:
        show(name, (each[name] for each in outcomes.values()))
    return not any(each["decided"]["answers_changed"] for each in outcomes.values())


def target(folder: Path) -> bool:
    def shortened(recording: Recording) -> Recording:
        ballots = [replace(ballot, tokens=ballot.tokens // 20 + 1) for ballot in recording.ballots]
        return replace(recording, ballots=ballots)

    heading("auto on")
    files = reasoning(folder)
    outcomes = replay(files, AUTO, trials=40_000)
    fewer, delta = show("all files", (outcomes[file]["auto"] for file in files))
    for group in (data_set, model):
        for name in sorted(set(map(group, files))):
            show(name, (outcomes[file]["auto"] for file in files if group(file) == name))
    shrunk = replay(files, AUTO, change=shortened)
    show("all files, too short for length to count", (each["auto"] for each in shrunk.values()))
    return fewer >= 5 and delta >= -0.25


def horizons(folder: Path) -> bool:
    """Score `auto` at short horizons, with a vote by length.

    At 16, the files' own savings average 11.7×, and the least is 8.5×.
    """
    specs = {f"horizon {h}, length": StoppingSpec(rule="auto", horizon=h) for h in (32, 16, 12)}
    votes = dict.fromkeys(specs, VoteSpec(method="length"))
    outcomes = replay(reasoning(folder), specs, trials=20_000, votes=votes)
    heading("auto with")
    figures = {name: show(name, (each[name] for each in outcomes.values())) for name in specs}
    savings = [each["horizon 16, length"]["tokens_saved"] for each in outcomes.values()]
    print(f"At 16, the files' own savings: mean {fmean(savings):.2f}×, least {min(savings):.2f}×.")
    fewer, delta = figures["horizon 16, length"]
    return fewer >= 11.5 and delta >= -0.9


def evidence(folder: Path) -> bool:
    """With a made-up score: normal noise, shifted for right samples to give the stated AUROC.

    No recording with real confidences is at hand. These figures show what a score would have to be
    worth at horizon 12, when it weighs only the stop, and when it also weighs the vote:

    | AUROC | Fewer tokens | Stop: accuracy | Worst file | Stop and vote: accuracy | Worst file |
    |---|---|---|---|---|---|
    | 0.5 | 11.78× | -1.44 | -3.55 | -3.25 | -7.86 |
    | 0.7 | 12.10× | -0.34 | -2.33 | -0.07 | -3.50 |
    | 0.8 | 12.30× | +0.26 | -1.69 | +1.80 | -1.48 |
    """
    spec = StoppingSpec(rule="auto", horizon=12, evidence="rewards")
    specs, votes = (
        {"stop and vote": spec, "stop": spec},
        {"stop and vote": VoteSpec(method="rewards")},
    )
    heading("horizon 12, MADE-UP score")
    figures, rng = {}, random.Random(0)

    def scored(recording: Recording, shift: float) -> Recording:
        right = recording.right or ()
        ballots = [
            replace(ballot, scores={"rewards": rng.gauss(shift * (ballot.answer_class in right))})
            for ballot in recording.ballots
        ]
        return replace(recording, ballots=ballots)

    for auroc in (0.5, 0.7, 0.8):
        change = partial(scored, shift=math.sqrt(2) * NormalDist().inv_cdf(auroc))
        outcomes = replay(reasoning(folder), specs, change=change, votes=votes).values()
        for name in specs:
            figures[auroc, name] = show(f"AUROC {auroc}, {name}", (each[name] for each in outcomes))
    fewer, delta = figures[0.8, "stop and vote"]
    return fewer >= 12 and delta >= 0


def held_out(folder: Path) -> bool:
    """Choose the bar and the length weight on all models but one, and score that one."""
    files, grid = reasoning(folder), {}
    for bar, weight in itertools.product((1.3, 1.5, 1.7), (0, 0.3, 0.6, 0.9)):
        with patch.multiple(auto, BAR=bar, LENGTH_WEIGHT=weight):
            grid[bar, weight] = replay(files, AUTO, trials=4_000)

    def merit(outcomes: Outcomes, without: str) -> float:
        fewer, delta = score(outcomes[file]["auto"] for file in files if model(file) != without)
        return delta - POINTS_A_SHARE / fewer

    heading("held out (bar, length weight)")
    scored = []
    for name in sorted(set(map(model, files))):
        chosen = max((merit(outcomes, name), key) for key, outcomes in grid.items())[1]
        with patch.multiple(auto, BAR=chosen[0], LENGTH_WEIGHT=chosen[1]):
            outcomes = replay([file for file in files if model(file) == name], AUTO, trials=20_000)
        scored += (own := [each["auto"] for each in outcomes.values()])
        show(f"{name} {chosen}", own)
    fewer, delta = show("all files", scored)
    return fewer >= 5 and delta >= -0.25


def caps(folder: Path) -> bool:
    def repeated(recording: Recording) -> Recording:
        return replace(recording, ballots=[*recording.ballots] * 16)

    heading("auto at cap")
    files, deltas = reasoning(folder), []
    for cap in (8, 16, 32, 128, 256):
        if cap <= 64:
            label, outcomes = str(cap), replay(files, AUTO, cap)
        else:  # more than was recorded, so drawn from 16 copies of each sample
            label, outcomes = f"{cap}, resampled", replay(files, AUTO, cap, change=repeated)
        deltas.append(show(label, (each["auto"] for each in outcomes.values()))[1])
    return min(deltas) >= -0.25


def short(folder: Path) -> bool:
    heading("auto on short samples")
    beats_fixed = True
    for file in (folder / f"{name}.jsonl.gz" for name in SHORT_FILES):
        cap = max(len(recording.ballots) for recording in read(file))
        outcome = replay([file], AUTO, cap, 40_000)[file]["auto"]
        show(f"{file.name.partition('.')[0]}, cap {cap}", [outcome])
        beats_fixed &= outcome["accuracy_delta"] >= outcome["fixed"]["accuracy_delta"]
    return beats_fixed


def certified(_: Path, trials: int = 4_000, cap: int = 256) -> bool:
    """How often a rule fires on an answer that is not the most likely one, which is answer 0.

    With the default settings, as a share of all 4,000 questions in each row:

    | Answers' chances, % | `certified` fires | `certified` wrong | `beta` wrong |
    |---|---|---|---|
    | 70, 30 | 99.6% | 0.0% | 1.1% |
    | 55, 45 | 7.0% | 0.3% | 13.0% |
    | 50.1, 49.9 | 2.4% | 1.2% | 30.8% |
    | 34, 33, 33 | 0.1% | 0.1% | 19.4% |
    | 30, 25, and 45 answers at 1 | 3.0% | 0.1% | 11.7% |
    | 20 answers, nearly equal | 0.0% | 0.0% | 1.0% |
    """
    questions = {
        "70/30": [70, 30],
        "55/45": [55, 45],
        "50.1/49.9": [50.1, 49.9],
        "34/33/33": [34, 33, 33],
        "30/25 and 45 answers at 1": [30, 25] + [1] * 45,
        "20 answers, nearly equal": [1.01] + [1] * 19,
    }
    print("\n| answers, % | certified | wrongly | beta fires wrongly |\n|---|---|---|---|")
    draw, kept = random.Random(0), True
    for name, shares in questions.items():
        fired, wrong = {"certified": 0, "beta": 0}, {"certified": 0, "beta": 0}
        for _trial, rule in itertools.product(range(trials), fired):
            samples = draw.choices(range(len(shares)), shares, k=cap)
            stopper = Stopper(StoppingSpec(rule=rule), cap)
            for sample in samples:
                stopper.add(sample)
            if stopper.stop and stopper.stop.reason == rule:
                fired[rule] += 1
                wrong[rule] += np.bincount(samples[: stopper.used]).argmax() != 0
        rates = (fired["certified"], wrong["certified"], wrong["beta"])
        print(f"| {name} |", *(f"{count / trials:.1%} |" for count in rates), flush=True)
        kept &= wrong["certified"] / trials <= StoppingSpec().delta
    return kept


def main() -> None:
    sections = {
        f.__name__: f for f in (rules, target, horizons, evidence, held_out, caps, short, certified)
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("recorded", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no section {unknown.pop()}; choose from {', '.join(sections)}")
    chosen = arguments.sections or sections
    if missed := [name for name in chosen if not sections[name](arguments.recorded)]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
