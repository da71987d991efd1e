"""`manyvote show` with no question: the list of the report, with its filters and in its order."""

import logging
import shutil
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ...jobs.errors import InputError
from ...jobs.formatting import clip, counted, short_gold
from ...jobs.terminal import one_line, print_table
from ..options import print_json

if TYPE_CHECKING:
    from ...jobs.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_COLUMNS = ["question_id", "question", "answer", "gold", "correct", "votes", "num_samples", "error"]
_ANSWER = 16


def list_questions(run: "RunFolder", only: str | None, limit: int, as_json: bool) -> None:
    from ...jobs.report.survey import FLAGS, survey
    from ...jobs.results.marks import marks
    from ...jobs.results.summary_text import headline_fact

    names = {flag.key: flag.name for flag in FLAGS}
    wanted = only and "-".join(only.lower().replace("_", " ").split())
    if wanted and wanted not in names:
        raise InputError(f"There is no filter {only!r}. The filters are {', '.join(names)}.")
    results, surveyed = run.results(_COLUMNS), survey(run)
    having = {key: surveyed.having(name) for key, name in names.items()}
    rows = surveyed.most_remarkable()
    rows = rows[having[wanted][rows]] if wanted else rows
    first = rows[: limit or None]
    questions = [
        {**question, "filters": [key for key in names if having[key][row]]}
        for row, question in zip(first, results.take(first).to_pylist(), strict=True)
    ]
    if as_json:
        print_json(questions)
    elif questions:
        _print_questions(_as_written(run, first.tolist(), questions), run.job.counts_votes)
    if marks(run.summary):
        log.info(": ".join(filter(None, headline_fact(run.summary))))
    more = "; --limit 0 lists all" if len(first) < len(rows) else ""
    log.info(f"{len(first):,} of {counted(len(rows), 'question')}{more}.")
    counts = (f"{key} {has.sum():,}" for key, has in having.items() if has.any())
    log.info(f"For --filter: {', '.join(counts) or 'none applies'}.")


def _as_written(
    run: "RunFolder", rows: list[int], questions: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return the questions with each vote's answer as models wrote it."""
    from ...jobs.report.written import RESULT_COLUMNS, AnswerFinder
    from ...jobs.runs.inspection.lookup import read_rows
    from ...jobs.store.manifest import part_path

    results = []
    for part, own in groupby(sorted(rows), lambda row: row // run.manifest.part_rows):
        positions = [row % run.manifest.part_rows for row in own]
        results += read_rows(run.folder, part_path("results", part), positions, RESULT_COLUMNS)
    written = AnswerFinder(run).written_votes(results)
    return [each | {"answer": written[row]} for row, each in zip(rows, questions, strict=True)]


def _print_questions(questions: list[dict[str, Any]], counts_votes: bool) -> None:
    def brief(text: str | None, most: int) -> str | None:
        return text and clip(one_line(text[: 10 * most]), most)

    room = max(shutil.get_terminal_size((140, 0)).columns - 80, 20)
    print_table(
        {
            "Id": question["question_id"],
            "Vote": brief(question["answer"], _ANSWER),
            "Gold": brief(short_gold(question["gold"]), _ANSWER),
            "Votes": "{votes}/{num_samples}".format(**question) if counts_votes else None,
            "Filters": ",".join(question["filters"]),
            "Question": brief(question["error"] or question["question"], room),
        }
        for question in questions
    )
