"""Two runs, paired by question. Whatever makes the pairing doubtful is said in `warnings`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...answers import Classes
from ...errors import InputError
from ...formatting import clip
from ...spec.settings.differences import changes
from ...store.run_folder import Run
from ..marks import marks
from .metrics import measure, notes
from .pairing import HOW_TO_PAIR, Pair, Result, pair_rows, read_results
from .verdicts import is_retryable

TEST = ("difference", "difference_interval", "p_value")
"""The keys of a `Change` that, for accuracy, also stand at the top of a comparison."""


def compare_runs(a: Run, b: Run) -> dict[str, Any]:
    """Differences are `b` minus `a`. A question with no verdict in either run is left out."""
    rows_a, rows_b = read_results(a), read_results(b)
    pairs = pair_rows(rows_a, rows_b, a.manifest.answer_format)
    if not pairs:
        raise InputError(f"{a.folder} and {b.folder} have no question in common. {HOW_TO_PAIR}")
    outcomes = count_outcomes(pairs)
    metrics = measure(a, b, [(x.row, y.row) for x, y in pairs])
    accuracy: Mapping[str, Any] = metrics["accuracy"] or {}
    voted = [(x, y) for x, y in pairs if not (is_retryable(x.error) or is_retryable(y.error))]
    changed = [(x, y) for x, y in voted if not _same_answer(x.answer, y.answer, b)]
    flipped = [(x, y) for x, y in pairs if _is_graded(x, y) and bool(x.correct) != bool(y.correct)]
    flipped += [(x, y) for x, y in changed if not _is_graded(x, y)]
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
        "changed_answers": len(changed),
        "metrics": metrics,
        "notes": list(notes(a, b, metrics, len(pairs))),
        "warnings": [*left_out(pairs, ("A", "B")), *_warnings(pairs, len(rows_a), len(rows_b))],
        "settings": [
            {"key": key, "a": x, "b": y}
            for key, x, y in changes(a.job, b.job)
            if key not in ("name", "log_to")
        ],
        "flipped": [_flip(x, y) for x, y in flipped],
    }


def count_outcomes(pairs: list[Pair]) -> Counter[tuple[bool, bool]]:
    """How many of the pairs with gold were (right in a, right in b)."""
    return Counter((bool(x.correct), bool(y.correct)) for x, y in pairs if _is_graded(x, y))


def _is_graded(x: Result, y: Result) -> bool:
    return x.correct is not None and y.correct is not None


def _same_answer(x: str | None, y: str | None, run: Run) -> bool:
    if x == y or x is None or y is None:
        return x == y
    classes = Classes(run.manifest.kind)
    return classes.add(x) == classes.add(y)


def _side(run: Run, accuracy: float | None) -> dict[str, Any]:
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


def left_out(pairs: list[Pair], names: tuple[str, str]) -> Iterator[str]:
    """Say how many of the paired questions each run failed or left ungraded."""
    for name, rows in zip(names, zip(*pairs, strict=True), strict=False):
        errors = [row.error for row in rows if is_retryable(row.error)]
        ungraded = sum(bool(row.gold) and row.correct is None and not row.error for row in rows)
        of_all = f"of {len(pairs):,} questions"
        if errors:
            yield (
                f"{len(errors):,} {of_all} failed in {name}, and are left out. "
                f"The first error: {clip(errors[0], 200)}"
            )
        if ungraded:
            yield f"{ungraded:,} {of_all} are ungraded in {name}, and are left out of its accuracy."


def _is_lost(result: Result) -> bool:
    return result.error is not None and not is_retryable(result.error)


def _warnings(pairs: list[Pair], count_a: int, count_b: int) -> Iterator[str]:
    if len(pairs) < max(count_a, count_b):
        yield (
            f"The data differ: questions without a partner are left out "
            f"({count_a - len(pairs):,} only in A, {count_b - len(pairs):,} only in B)."
        )
    doubts: dict[str, Callable[[Result, Result], bool]] = {
        "The data differ: {} have one id but another text or other choices.": (
            lambda x, y: x.content != y.content
        ),
        "The data differ: {} have another id, and are paired by their text.": (
            lambda x, y: x.question_id != y.question_id
        ),
        "The data differ: {} have another gold.": lambda x, y: x.gold != y.gold,
        "The prompts differ: {} were asked in other words.": (
            lambda x, y: x.content == y.content and x.messages != y.messages
        ),
        "The prompts differ: {} reached the model as other tokens (template or tokenizer).": (
            lambda x, y: (
                (x.content, x.messages) == (y.content, y.messages)
                and x.prompt_hash != y.prompt_hash
            )
        ),
        "{} have no text to compare, and are paired by their row number.": (
            lambda x, y: y.is_numbered and not (x.text and y.text)
        ),
        "{} cannot be sampled in A, and count as wrong.": lambda x, y: _is_lost(x),
        "{} cannot be sampled in B, and count as wrong.": lambda x, y: _is_lost(y),
    }
    for message, applies in doubts.items():
        if count := sum(applies(x, y) for x, y in pairs):
            yield message.format(f"{count:,} of {len(pairs):,} questions")
