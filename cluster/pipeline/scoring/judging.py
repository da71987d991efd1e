"""A judge's replies are the samples of runs of its own, under `judges/`.

Each run is named after its prompts, so an interrupted one resumes. If the prompts have changed
since, its finished replies are used all the same. An unreadable verdict is asked for again.
"""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from ....jobs.data.formats.memory import as_source
from ....jobs.errors import InputError, ManyvoteError
from ....jobs.formatting import counted
from ....jobs.masking import without_secrets
from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.finding import find_model
from ....jobs.runs.batches import Cases, ScoreStream
from ....jobs.runs.scores import Case
from ....jobs.scoring.judges.judge import Judge
from ....jobs.scoring.judges.verdicts import without_control_tokens
from ....jobs.spec import Job
from ....jobs.store.contents.samples import read_samples
from ....jobs.store.contents.scores import Score
from ....jobs.store.errors import FILE as ERRORS_FILE
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import Folder
from ....jobs.store.storage.on_disk import DiskDict, DiskList
from ....jobs.store.storage.parquet import read_table
from ...sampling.queue.blame import BrokenSetupError
from ..compute import Compute
from .first_calls import FIRST_CALLS

log = logging.getLogger(__name__)

RunJudge = Callable[[Job, Folder], RunFolder]
"""Takes a job through the pipeline."""
Replies = DiskDict[str, dict[str, Any]]
"""By id."""

JUDGES = "judges"
_RETRIES = 2
_RETRY_TEMPERATURE = 0.7
_REMINDER = "Be brief, and write nothing after that line."
_REPLY = ["question_id", "text", "finish_reason", "prompt_tokens", "generated_tokens"]


class JudgeRuns:
    def __init__(self, judge: Judge, folder: Folder, compute: Compute, run_judge: RunJudge) -> None:
        self._judge, self._folder, self._run_judge = judge, folder, run_judge
        self._prefix = f"{judge.name}-{judge.table(folder).settings}-"
        self._can_retry, self._given_up = True, compute.given_up_verdicts
        self._replies: Replies = DiskDict()
        self._files_read: set[str] = set()

    def ask(self, cases: Cases) -> ScoreStream:
        """Yield a score for each case. A new judge is tried on a few cases before the rest."""
        if self._judge.table(self._folder).has_any_score():
            yield from self._settle(cases)
            return
        first = list(islice(cases(), FIRST_CALLS))
        yield from self._settle(lambda: iter(first))
        if len(first) == FIRST_CALLS:
            settled = {case.place for case in first}
            yield from self._settle(lambda: (c for c in cases() if c.place not in settled))

    def _settle(self, cases: Cases) -> ScoreStream:
        """Yield each case's first readable verdict, or else the last reply that it got."""
        unreadable = DiskList[Case]()
        for case, score in self._first_scores(cases):
            had_its_tries = case.earlier and self._prefix + _retry_id(case) in self._given_up
            if score.status == "unreadable" and not had_its_tries:
                unreadable.append(case._replace(earlier=score))
            else:
                yield case.place, score
        for _ in range(_RETRIES):
            self._ask_again(unreadable)
            asked, unreadable = unreadable, DiskList[Case]()
            for case in asked:
                if (score := self._after_retry(case)).status == "scored":
                    yield case.place, score
                else:
                    unreadable.append(case._replace(earlier=score))
        for case in unreadable:
            self._given_up.add(self._prefix + _retry_id(case))
            yield case.place, case.earlier

    def _first_scores(self, cases: Cases) -> Iterator[tuple[Case, Score]]:
        """Ask about each new case. For a case stored as unreadable, only reread its reply."""
        judge = self._judge
        prompts = ((_first_id(c), judge.prompt(c.inputs)) for c in cases() if not c.earlier)
        errors = self._draw(judge.job, prompts)
        for case in cases():
            reply = self._replies.get(_first_id(case))
            score = self._read(case, reply) if reply else None
            if case.earlier and not (score and score.status == "scored"):
                score = case.earlier
            yield case, score or Score(output=errors.get(_first_id(case)), status="failed")

    def _ask_again(self, cases: DiskList[Case]) -> None:
        """Ask with a reminder, and at a temperature that can give another reply."""
        if not (cases and self._can_retry):
            return
        judge, sampling = self._judge, self._judge.job.sampling
        warmer = {"temperature": max(sampling.temperature, _RETRY_TEMPERATURE)}
        job = judge.job.model_copy(update={"sampling": sampling.model_copy(update=warmer)})
        log.info("%s: Asking again for %s.", judge.key, counted(len(cases), "unreadable verdict"))
        try:
            self._draw(
                job, ((_retry_id(c), f"{judge.prompt(c.inputs)} {_REMINDER}") for c in cases)
            )
        except ManyvoteError as error:  # a few missing verdicts need not stop the run
            log.warning("Unreadable verdicts cannot be asked for again. %s", error)
            self._can_retry = False

    def _after_retry(self, case: Case) -> Score:
        """Return the case's latest score, with the tokens of all its tries."""
        assert case.earlier
        if not (reply := self._replies.get(_retry_id(case))):
            return case.earlier
        score = self._read(case, reply)
        return replace(
            score,
            prompt_tokens=case.earlier.prompt_tokens + score.prompt_tokens,
            generated_tokens=case.earlier.generated_tokens + max(score.generated_tokens, 1),
        )

    def _read(self, case: Case, reply: dict[str, Any]) -> Score:
        return replace(
            self._judge.read(case.inputs, reply["text"], reply["finish_reason"] != "stop"),
            prompt_tokens=reply["prompt_tokens"] or 0,
            generated_tokens=reply["generated_tokens"] or 0,
        )

    def _draw(self, job: Job, prompts: Iterable[tuple[str, str]]) -> DiskDict[str, str]:
        """Get a reply to each of these ids and prompts. Return why some have none, by id."""
        asked, ids = DiskList[tuple[str, str]](), hashlib.sha256()
        for name, prompt in prompts:
            asked.append((name, prompt))
            ids.update(name.encode())
        engine = without_secrets(job.engine.model_dump())
        ids.update(json.dumps([engine, job.sampling.max_tokens], default=str).encode())
        own = self._folder.child(f"{JUDGES}/{self._prefix}{ids.hexdigest()[:8]}")
        for name in self._folder.names(JUDGES):
            other = self._folder.child(f"{JUDGES}/{name}")
            if name.startswith(self._prefix) and other.location != own.location:
                with suppress(ManyvoteError):
                    self._read_replies(other)
        errors = DiskDict[str, str]()
        if all(name in self._replies for name, _ in asked):
            return errors
        try:
            run = self._run(job, asked, own)
            for row in read_table(run.folder, ERRORS_FILE).to_pylist():
                errors[row["question_id"]] = row["error"]
        except BrokenSetupError as error:
            for name, _ in asked:
                errors[name] = str(error)
        except ManyvoteError as error:
            kind = InputError if isinstance(error, InputError) else ManyvoteError
            raise kind(f"{self._judge.key}: {error}{self._api_key_hint(error)}") from None
        self._read_replies(own)
        return errors

    def _read_replies(self, folder: Folder) -> None:
        """Take in the replies of one of the judge's runs, a row group at a time."""
        for file in folder.files("samples", ".parquet"):
            if folder.path(file) not in self._files_read:
                for table in read_samples(folder, [file], range(sys.maxsize), _REPLY):
                    for reply in table.to_pylist():
                        self._replies[reply["question_id"]] = reply
                self._files_read.add(folder.path(file))

    def _api_key_hint(self, error: ManyvoteError) -> str:
        """Return a hint if the error may come from withholding OPENAI_API_KEY."""
        is_withheld = self._judge.job.engine.args.get("api_key") == ""
        if not (isinstance(error, InputError) and is_withheld and os.environ.get("OPENAI_API_KEY")):
            return ""
        return (
            " OPENAI_API_KEY was not sent, as it may be another server's. If it is this one's, set "
            f"OPENAI_BASE_URL to this address, or set {self._judge.key}.engine.args.api_key."
        )

    def _run(self, job: Job, asked: DiskList[tuple[str, str]], folder: Folder) -> RunFolder:
        """Run the prompts that have no reply yet."""
        tokenizer = find_model(EngineConfig.of(job)).tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        special = [token.content for token in added if token.special]
        rows = DiskList[dict[str, str]]()
        for name, prompt in asked:
            if name not in self._replies:
                rows.append({"id": name, "prompt": without_control_tokens(prompt, special)})
        with as_source(rows) as source:
            data = job.data.model_copy(update={"source": source})
            return self._run_judge(job.model_copy(update={"data": data}), folder)


def _first_id(case: Case) -> str:
    return f"{case.place.row}-{case.place.key}"


def _retry_id(case: Case) -> str:
    """Return a retry's id. It holds the tokens spent so far, so each retry has its own seed."""
    assert case.earlier
    return f"{_first_id(case)}-{case.earlier.generated_tokens}"
