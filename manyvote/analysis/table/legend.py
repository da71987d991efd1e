"""What a table's marks and figures mean. Only those that the table shows are explained."""

from collections.abc import Iterator, Sequence

from .layout import Layout
from .metrics import Score

_STATES = {
    "missing": "no run has begun",
    "unfinished": "the run is in progress, or was interrupted",
    "incomplete": "a benchmark has no score, or ungraded questions could move the score",
}


def metric_label(metric: str) -> str:
    """Return the name that people see."""
    kind, _, k = metric.partition("@")
    if kind == "avg":
        return f"sample accuracy (n >= {k})" if k.isdecimal() else "sample accuracy"
    return "vote accuracy" if kind == "vote" else metric


def explanations(
    layout: Layout, scores: Sequence[Score], best: str, close: str, interval: str | None
) -> Iterator[str]:
    """Yield the legend. The last arguments say how the format shows each thing, if it does."""
    if any(score.standing for score in scores):
        yield f"{_key(best)} the best in its column, for that metric."
        yield (
            f"{_key(close)} not clearly behind the best, by a paired test on the same questions "
            "(5% level, corrected for the number of rows)."
        )
    yield from dict.fromkeys(map(_meaning, layout.metrics))
    if interval and any(score.interval for score in scores):
        yield (
            f"{interval}: the question interval (95%), or what other questions of the same kind "
            "might score."
        )
    if interval and any(score.rerun is not None for score in scores):
        yield (
            "rerun ±: the rerun range (95%), or how many points sampling alone moves the score on "
            "these same questions."
        )
    states = {score.state for score in scores}
    yield from (f"{state}: {meaning}." for state, meaning in _STATES.items() if state in states)
    if sizes := "; ".join(_sizes(layout)):
        yield f"Scores are in percent, and n is the number of samples per question. {sizes}."


def _key(mark: str) -> str:
    return f"{mark}:" if mark.isalpha() else mark


def _meaning(metric: str) -> str:
    kind, _, k = metric.partition("@")
    meanings = {
        "avg": "sample accuracy: the mean share of a question's samples that are right.",
        "vote": "vote accuracy: the share of questions whose voted answer is right.",
        "maj": f"{metric}: the accuracy of a majority vote among {k} of a question's samples.",
        "pass": f"{metric}: the chance that at least one of {k} samples is right.",
    }
    return meanings[kind]


def _sizes(layout: Layout) -> Iterator[str]:
    """Say how many questions and samples stand behind each column."""
    for benchmark in layout.benchmarks:
        entries = [e for row in layout.rows if (e := row.entries[benchmark]).questions]
        questions, n = (
            " or ".join(f"{number:,}" for number in sorted({getattr(e, key) for e in entries}))
            for key in ("questions", "n")
        )
        if entries:
            noun = "question" if questions == "1" else "questions"
            yield f"{benchmark}: {questions} {noun}, n={n}"
