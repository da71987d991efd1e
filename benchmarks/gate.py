"""How often the regression gate trips when nothing changed, and when a metric really got worse.

    python benchmarks/gate.py RECORDED_FOLDER [--nights 1000]

A night's run is 8 samples per question, drawn with replacement from that question's recorded ones.
All nights come from one model, so every trip is a false alarm. Where lengths were recorded, the
longest 1% of a file's samples count as truncated, or the longest 0.1% for a rare event.

These figures are from 17 files of 30 to 755 questions, 14 of them with lengths. They do not depend
on hardware.

    False alarms: mean, worst file              alpha 1%      5%            10%
    accuracy                                    0.09%, 0.4%   0.54%, 1.7%   1.3%, 4.2%
    sample_accuracy                             0.32%, 0.7%   1.7%, 2.5%    3.7%, 4.6%
    truncated_rate                              0.14%, 0.5%   0.74%, 1.9%   1.7%, 4.1%
    unparsed_rate                               0.22%, 0.5%   1.2%, 2.8%    2.5%, 4.9%
    the default two                             0.18%, 0.5%   1.0%, 2.0%    2.2%, 3.8%
    all four                                    0.15%, 0.5%   0.92%, 1.9%   1.9%, 3.9%
    the last three, 1 sample against 64         0.02%, 0.2%   0.09%, 0.5%   0.32%, 1.0%
    the default two, last good night and anchor               1.2%, 3.0%
    all four, last good night and anchor                      0.88%, 2.2%

The last two rows are over 40 schedules of 25 nights for each file. The others have a new baseline
each night.

    A 5-point change, caught at 5%              30 questions  198           500 or more
    the default two, both lost at random        18 to 26%     94 to 98%     100%
    accuracy alone, lost at random              1 to 2%       32 to 45%     98 to 100%
    sample_accuracy alone, lost at random       26 to 35%     96 to 99%     100%
    truncated_rate alone, from 1% to 6%         63 to 73%     100%          100%
    unparsed_rate alone, at random              32 to 89%     100%          100%

These are against one baseline. Beside a separate anchor, each test has half the level, and catches
less.

With `--nights 200` on the 14 files of reasoning traces, the 95% intervals missed the true change of
0 on at most 4.1% of nights for any metric, and on 6.5% in the worst file.
"""

import argparse
import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manyvote.jobs.answers import Classes, Extractor, decide_format, is_correct
from manyvote.jobs.results.comparison.paired import mean_change, vote_change
from manyvote.jobs.results.comparison.regression import GateSpec, is_worse
from manyvote.jobs.spec.sections.answers import AnswersSpec

VOTES = 8
ALPHAS = (0.01, 0.05, 0.1)
FEWEST_RECORDED = 8
DROP = 0.05
DEFAULT = GateSpec().metrics
NIGHTS_AN_ANCHOR = 25


class Pools(NamedTuple):
    """A row for each question and a column for each sample. Only the first `sizes` are real."""

    sizes: np.ndarray
    answers: np.ndarray
    """Their classes. -1 abstains."""
    right: np.ndarray
    longer: np.ndarray
    """The share of the file's samples that are at least as long. NaN without lengths."""


def read_pools(path, rng):
    with gzip.open(path, "rt") as file:
        rows = [row for row in map(json.loads, file) if len(row["samples"]) >= FEWEST_RECORDED]
    if not rows or "gold" not in rows[0]:
        return None
    decided = decide_format(AnswersSpec(), ((row["gold"], None) for row in rows))
    kind, extractor = decided.kind, Extractor(AnswersSpec(), decided)
    sizes = np.array([len(row["samples"]) for row in rows])
    pools = Pools(sizes, *np.full((3, len(rows), sizes.max()), np.nan))
    # Many samples end at the recording's own limit. A random fraction of a token ranks them.
    tokens = [row.get("tokens", []) + rng.random(len(row.get("tokens", []))) for row in rows]
    lengths = np.sort(np.concatenate(tokens))
    for number, row in enumerate(rows):
        classes, right, found = Classes(kind), {-1: False}, {}
        for text in dict.fromkeys(row["samples"]):
            value = extractor.read(text).value
            found[text] = -1 if value is None else classes.add(value)
            if found[text] not in right:
                right[found[text]] = is_correct(value, row["gold"], kind)
        own = number, slice(sizes[number])
        pools.answers[own] = [found[text] for text in row["samples"]]
        pools.right[own] = [right[found[text]] for text in row["samples"]]
        if len(lengths):
            pools.longer[own] = 1 - lengths.searchsorted(tokens[number]) / len(lengths)
    return pools


def draw(pools, rng, n=VOTES, cut=0.01):
    """One night's values of each metric. In the vote, a tie goes to the answer seen first."""
    rows = np.arange(len(pools.sizes))
    drawn = rows[:, None], rng.integers(pools.sizes[:, None], size=(len(rows), n))
    answers, right, longer = pools.answers[drawn], pools.right[drawn], pools.longer[drawn]
    voting = answers[:, :VOTES]
    votes = (voting[:, :, None] == voting[:, None, :]).sum(2) * (voting >= 0)
    return {
        "accuracy": right[rows, votes.argmax(1)] == 1,
        "sample_accuracy": right,
        "truncated_rate": np.where(np.isnan(longer), np.nan, longer <= cut),
        "unparsed_rate": (answers < 0).astype(float),
    }


def worsened(pools, rng):
    """Each metric worse by `DROP`: at random, but for truncation, where the limit is lowered."""
    night = draw(pools, rng, cut=0.01 + DROP)
    for name in ("accuracy", "sample_accuracy"):
        night[name] = night[name] * (rng.random(night[name].shape) > DROP / night[name].mean())
    unparsed = night["unparsed_rate"]
    unparsed[rng.random(unparsed.shape) < DROP / (1 - unparsed.mean())] = 1
    return night


def changes(baseline, night, names):
    found = {
        name: (vote_change if name == "accuracy" else mean_change)(baseline[name], night[name])
        for name in names
    }
    return {name: change for name, change in found.items() if change}


def trips(found, alpha):
    return any(is_worse(name, change, alpha / len(found)) for name, change in found.items())


def schedule(nights, gated):
    """Whether each night after the first trips, against the last good night or the first."""
    anchor = good = nights[0]
    for night in nights[1:]:
        earlier = [good] if good is anchor else [good, anchor]
        tripped = any(trips(changes(past, night, gated), 0.05 / len(earlier)) for past in earlier)
        good = good if tripped else night
        yield tripped


def measure(pools, nights, rng):
    """For each row of the tables, the share of nights."""
    seen, names = defaultdict(list), list(draw(pools, rng))
    shares = names[1:]
    for _ in range(max(nights // NIGHTS_AN_ANCHOR, 1)):
        drawn = [draw(pools, rng) for _ in range(NIGHTS_AN_ANCHOR + 1)]
        for label, gated in (("the default", DEFAULT), ("all four", names)):
            seen["false", f"{label}, last good night and anchor", 0.05] += schedule(drawn, gated)
    for _ in range(nights):
        night = draw(pools, rng)
        even = changes(draw(pools, rng), night, names)
        uneven = changes(draw(pools, rng, 64, 0.001), draw(pools, rng, 1, 0.001), shares)
        for alpha in ALPHAS:
            for name, change in even.items():
                seen["false", name, alpha].append(is_worse(name, change, alpha))
            seen["false", "the default", alpha].append(trips({n: even[n] for n in DEFAULT}, alpha))
            seen["false", "all four", alpha].append(trips(even, alpha))
            seen["false", "64 samples against 1, rare truncation", alpha].append(
                trips(uneven, alpha)
            )
        for name, change in [*even.items(), *uneven.items()]:
            low, high = change["difference_interval"]
            label = f"{name}, {'8 against 8' if change is even[name] else '64 against 1'}"
            seen["missed", label, 0.05].append(not low <= 0 <= high)
        worse = changes(night, worsened(pools, rng), names)
        seen["caught", "the default", 0.05].append(trips({n: worse[n] for n in DEFAULT}, 0.05))
        for name, change in worse.items():
            seen["caught", name, 0.05].append(is_worse(name, change, 0.05))
    return {key: np.mean(values) for key, values in seen.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nights", type=int, default=1000)
    arguments = parser.parse_args()
    rates = defaultdict(list)
    print("A 5-point change for the worse, caught at alpha 0.05")
    for path in sorted(arguments.folder.rglob("*.jsonl.gz")):
        rng = np.random.default_rng(0)
        if not (pools := read_pools(path, rng)):
            continue
        print(f"{path.name.removesuffix('.jsonl.gz'):42}{len(pools.sizes):5} questions", end="")
        for (kind, label, alpha), share in measure(pools, arguments.nights, rng).items():
            if kind == "caught":
                print(f"  {label} {share:4.0%}", end="")
            else:
                rates[kind, label, alpha].append(share)
        print(flush=True)
    if not rates:
        sys.exit(f"{arguments.folder} holds no *.jsonl.gz file of recorded samples with gold.")
    for table, title in (("false", "False alarms"), ("missed", "Intervals that miss the truth")):
        print(f"\n{title:46}alpha  files    mean   worst")
        for (kind, label, alpha), found in sorted(rates.items()):
            if kind == table:
                print(f"{label:46}{alpha:5}{len(found):7}{np.mean(found):8.2%}{max(found):8.2%}")
    sys.exit(int(any(max(found) > key[2] for key, found in rates.items() if key[0] == "false")))


if __name__ == "__main__":
    main()
