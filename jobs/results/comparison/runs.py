"""Two runs, paired by question. Whatever makes the pairing doubtful is said in `warnings`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...answers import Classes
from ...errors import InputError
from ...formatting import clip
from ...spec.changes import changes
from ...store.run_folder import RunFolder
from ..marks import marks
from .metrics import measure, notes
from .pairing import HOW_TO_PAIR, Result, moved_letters, pair_rows, read_results, translate

TEST = ("difference", "difference_interval", "p_value")
"""A comparison repeats these keys of the vote accuracy's `Change` at its top level."""

_DOUBTS: dict[str, Callable[[Result, Result], bool]] = {
    "The data differ: {} have one id but another text or other choices.": (
        lambda x, y: x.content != y.content
    ),
    "The data differ: {} have another id, and are paired by their text.": (
        lambda x, y: x.question_id != y.question_id
    ),
    "The data differ: {} have another gold.": lambda x, y: x.gold != y.gold,
    "The prompts differ: {} were asked in other words.": (
        lambda x, y: x.messages != y.messages and x.content == y.content
    ),
    "The prompts differ: {} reached the model as other tokens (template or tokenizer).": (
        lambda x, y: (
            x.prompt_hash != y.prompt_hash and (x.content, x.messages) == (y.content, y.messages)
        )
    ),
    "{} have no text to compare, and are paired by their row number.": (
        lambda x, y: y.is_numbered and not (x.text and y.text)
    ),
    "{} cannot be sampled in A, and count as wrong.": lambda x, y: x.is_lost,
    "{} cannot be sampled in B, and count as wrong.": lambda x, y: y.is_lost,
}


class PairCounts:
    """What one pass over paired questions finds."""

    def __init__(self) -> None:
        self.outcomes = Counter[tuple[bool, bool]]()
        """How many of the graded pairs were (right in a, right in b)."""
        self._pairs, self._doubts = 0, Counter[str]()
        self._failed, self._ungraded = [0, 0], [0, 0]
        self._first_errors: dict[int, str | None] = {}

    def add(self, x: Result, y: Result, is_comparable: bool = True) -> None:
        self._pairs += 1
        if is_comparable and _is_graded(x, y):
            self.outcomes[bool(x.correct), bool(y.correct)] += 1
        self._doubts.update(message for message, applies in _DOUBTS.items() if applies(x, y))
        for side, result in enumerate((x, y)):
            if result.is_retryable:
                self._failed[side] += 1
                self._first_errors.setdefault(side, result.error)
            elif result.gold and result.correct is None and not result.error:
                self._ungraded[side] += 1

    def left_out(self, names: tuple[str, str]) -> Iterator[str]:
        """Say how many of the questions each run failed or left ungraded."""
        for side, name in enumerate(names):
            if failed := self._failed[side]:
                yield (
                    f"{self._of_all(failed)} failed in {name}, and are left out. "
                    f"The first error: {clip(self._first_errors[side], 200)}"
                )
            if ungraded := self._ungraded[side]:
                yield (
                    f"{self._of_all(ungraded)} are ungraded in {name}, "
                    "and are left out of its accuracy."
                )

    def doubts(self) -> Iterator[str]:
        for message in filter(self._doubts.get, _DOUBTS):
            yield message.format(self._of_all(self._doubts[message]))

    def _of_all(self, count: int) -> str:
        return f"{count:,} of {self._pairs:,} questions"


def compare_runs(a: RunFolder, b: RunFolder) -> dict[str, Any]:
    """Compare two runs, as `b` minus `a`. A question with no verdict in either is left out."""
    rows_a, rows_b = read_results(a), read_results(b)
    pairs = pair_rows(rows_a, rows_b, a.manifest.answer_format)
    if not pairs:
        raise InputError(f"{a.folder} and {b.folder} have no question in common. {HOW_TO_PAIR}")
    metrics = measure(a, b, pairs.rows)
    accuracy: Mapping[str, Any] = metrics["accuracy"] or {}
    counts, changed, flipped, changed_without_gold = PairCounts(), 0, [], []
    for x, y in pairs:
        counts.add(x, y)
        as_in_a = translate(y.answer, moved_letters(x, y, a.manifest.answer_format))
        has_changed = not (x.is_retryable or y.is_retryable or _same_answer(x.answer, as_in_a, b))
        changed += has_changed
        if _is_graded(x, y) and x.correct != y.correct:
            flipped.append(_flip(x, y))
        elif has_changed and not _is_graded(x, y):
            changed_without_gold.append(_flip(x, y))
    outcomes, warnings = counts.outcomes, list(counts.left_out(("A", "B")))
    if len(pairs) < max(len(rows_a), len(rows_b)):
        warnings.append(
            "The data differ: questions without a partner are left out "
            f"({len(rows_a) - len(pairs):,} only in A, {len(rows_b) - len(pairs):,} only in B)."
        )
    return {
        "a": _side(a, accuracy.get("a")),
        "b": _side(b, accuracy.get("b")),
        "paired": len(pairs),
        "graded": outcomes.total(),
        "only_in_a": len(rows_a) - len(pairs),
        "only_in_b": len(rows_b) - len(pairs),
        **{key: accuracy.get(key) for key in TEST},
        "gained": outcomes[False, True],
        "lost": outcomes[True, False],
        "both_right": outcomes[True, True],
        "both_wrong": outcomes[False, False],
        "changed_answers": changed,
        "metrics": metrics,
        "notes": list(notes(a, b, metrics, len(pairs))),
        "warnings": [*warnings, *counts.doubts()],
        "settings": [
            {"key": key, "a": x, "b": y}
            for key, x, y, _ in changes(a.job, b.job)
            if key not in ("name", "benchmark", "log_to")
        ],
        "flipped": [*flipped, *changed_without_gold],
    }


def _is_graded(x: Result, y: Result) -> bool:
    return x.correct is not None and y.correct is not None


def _same_answer(x: str | None, y: str | None, run: RunFolder) -> bool:
    if x == y or x is None or y is None:
        return x == y
    classes = Classes(run.manifest.kind)
    return classes.add(x) == classes.add(y)


def _side(run: RunFolder, accuracy: float | None) -> dict[str, Any]:
    return {
        "run": str(run.folder),
        "model": run.job.model,
        "questions": run.manifest.questions,
        "accuracy": accuracy,
        "marks": marks(run.summary),
        "generated_tokens": run.summary.get("generated_tokens"),
        "tokens_used": run.summary.get("tokens", {}).get("used"),
    }


def _flip(x: Result, y: Result) -> dict[str, Any]:
    return {
        "question_id": y.question_id,
        "question_id_a": x.question_id,
        "question": y.question,
        "gold": y.gold,
        "change": ("gained" if y.correct else "lost") if _is_graded(x, y) else "changed",
        "answer_a": x.answer,
        "answer_b": y.answer,
        "agreement_a": x.agreement,
        "agreement_b": y.agreement,
    }
