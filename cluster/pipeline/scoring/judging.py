"""A judge's replies are the samples of runs of its own, under `judges/`.

Each run is named after its prompts, so an interrupted one resumes. Where the prompts have changed
since, its finished replies are taken all the same. An unreadable verdict is asked for again.
"""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.formatting import counted
from ....jobs.masking import without_secrets
from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.finding import find_model
from ....jobs.runs.scores import Case
from ....jobs.scoring.judges.judge import Judge
from ....jobs.scoring.judges.verdicts import without_control_tokens
from ....jobs.scoring.scorer import Inputs
from ....jobs.spec import Job
from ....jobs.store.folder import Folder
from ....jobs.store.run_folder import Run
from ....jobs.store.scores import Score
from ...progress.display import Screen
from ...sampling.queue.blame import BrokenSetupError
from ..compute import Compute
from ..fill.draw import Attempt, has_gpus
from .fan_out import Scores
from .first_calls import FIRST_CALLS

log = logging.getLogger(__name__)

Cases = Callable[[], Iterator[Case]]
Replies = dict[str, dict[str, Any]]
"""By id."""

JUDGES = "judges"
_RETRIES = 2
_RETRY_TEMPERATURE = 0.7
_REMINDER = "Be brief, and write nothing after that line."
_REPLY = ["question_id", "text", "finish_reason", "prompt_tokens", "generated_tokens"]
_given_up: WeakKeyDictionary[Screen, set[str]] = WeakKeyDictionary()
"""By a command's screen: the verdicts that it has retried, which its other cells then leave be."""


def ask(
    judge: Judge, cases: Cases, folder: Folder, compute: Compute, draw: Callable[[Attempt], None]
) -> Scores:
    """A judge with no verdict yet settles its first cases before the rest are paid for."""
    runs = _JudgeRuns(judge, folder, compute, draw)
    if judge.table(folder).has_any_score():
        yield from runs.settle(cases)
        return
    first = list(islice(cases(), FIRST_CALLS))
    yield from runs.settle(lambda: iter(first))
    if len(first) == FIRST_CALLS:
        settled = {case.place for case in first}
        yield from runs.settle(lambda: (case for case in cases() if case.place not in settled))


class _JudgeRuns:
    def __init__(
        self, judge: Judge, folder: Folder, compute: Compute, draw: Callable[[Attempt], None]
    ) -> None:
        self._judge, self._folder, self._compute, self._draw = judge, folder, compute, draw
        self._prefix = f"{judge.name}-{judge.table(folder).settings}-"
        self._can_retry, self._given_up = True, _given_up.setdefault(compute.screen, set())

    def settle(self, cases: Cases) -> Scores:
        """One score for each case: its first readable verdict, or else what came last."""
        unreadable: list[Case] = []
        for case, score in self._first_scores(cases):
            had_its_tries = case.earlier and self._prefix + _retry_id(case) in self._given_up
            if score.status == "unreadable" and not had_its_tries:
                unreadable.append(case._replace(earlier=score))
            else:
                yield case.place, score
        for _ in range(_RETRIES):
            tried = self._ask_again(unreadable)
            yield from ((c.place, score) for c, score in tried if score.status == "scored")
            unreadable = [c._replace(earlier=s) for c, s in tried if s.status == "unreadable"]
        self._given_up.update(self._prefix + _retry_id(case) for case in unreadable)
        yield from ((case.place, case.earlier) for case in unreadable)

    def _first_scores(self, cases: Cases) -> Iterator[tuple[Case, Score]]:
        """A case that is stored as unreadable is not asked here, but its first reply is reread."""
        new = {_first_id(case) for case in cases() if not case.earlier}
        replies, errors = self._replies(self._judge.job, new, cases, _first_id, self._judge.prompt)
        for case in cases():
            reply = replies.get(_first_id(case))
            score = self._read(case, reply) if reply else None
            if case.earlier and not (score and score.status == "scored"):
                score = case.earlier
            yield case, score or Score(output=errors.get(_first_id(case)), status="failed")

    def _ask_again(self, cases: list[Case]) -> list[tuple[Case, Score]]:
        """With a reminder, and at a temperature that can give another reply."""
        judge, sampling = self._judge, self._judge.job.sampling
        warmer = {"temperature": max(sampling.temperature, _RETRY_TEMPERATURE)}
        job = judge.job.model_copy(update={"sampling": sampling.model_copy(update=warmer)})
        replies: Replies = {}
        try:
            if cases and self._can_retry:
                unread = counted(len(cases), "unreadable verdict")
                log.info("%s: Asking again for %s.", judge.key, unread)
                replies, _ = self._replies(
                    job,
                    {*map(_retry_id, cases)},
                    lambda: iter(cases),
                    _retry_id,
                    lambda inputs: f"{judge.prompt(inputs)} {_REMINDER}",
                )
        except ManyvoteError as error:  # the run can do without these few
            log.warning("Unreadable verdicts cannot be asked for again. %s", error)
            self._can_retry = False
        return [(case, self._after_retry(case, replies.get(_retry_id(case)))) for case in cases]

    def _after_retry(self, case: Case, reply: dict[str, Any] | None) -> Score:
        """Its tokens are those of all its tries."""
        assert case.earlier
        if not reply:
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

    def _replies(
        self,
        job: Job,
        wanted: set[str],
        cases: Cases,
        id_of: Callable[[Case], str],
        prompt_of: Callable[[Inputs], str],
    ) -> tuple[Replies, dict[str, str]]:
        """All stored replies, after drawing the `wanted` ones. With why some of those have none."""
        folder, replies = self._folder, Replies()
        engine = without_secrets(job.engine.model_dump())
        asked = json.dumps([sorted(wanted), engine, job.sampling.max_tokens], default=str)
        own = self._prefix + hashlib.sha256(asked.encode()).hexdigest()[:8]
        for name in folder.names(JUDGES):
            if name.startswith(self._prefix) and name != own:
                with suppress(ManyvoteError):
                    replies |= _stored_replies(folder.child(f"{JUDGES}/{name}"))
        if not (missing := wanted - replies.keys()):
            return replies, {}
        child = folder.child(f"{JUDGES}/{own}")
        prompts = ((id_of(c), prompt_of(c.inputs)) for c in cases() if id_of(c) in missing)
        try:
            errors = self._run(job, prompts, child)
        except BrokenSetupError as error:
            errors = dict.fromkeys(missing, str(error))
        except ManyvoteError as error:
            kind = InputError if isinstance(error, InputError) else ManyvoteError
            raise kind(f"{self._judge.key}: {error}{self._about_key(error)}") from None
        return replies | _stored_replies(child), errors

    def _about_key(self, error: ManyvoteError) -> str:
        is_withheld = self._judge.job.engine.args.get("api_key") == ""
        if not (isinstance(error, InputError) and is_withheld and os.environ.get("OPENAI_API_KEY")):
            return ""
        return (
            " OPENAI_API_KEY was not sent, as it may be another server's. If it is this one's, set "
            f"OPENAI_BASE_URL to this address, or set {self._judge.key}.engine.args.api_key."
        )

    def _run(self, job: Job, prompts: Iterator[tuple[str, str]], child: Folder) -> dict[str, str]:
        """By id, why some have no reply."""
        tokenizer = find_model(EngineConfig.of(job)).tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        special = [token.content for token in added if token.special]
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".jsonl"))
            for name, prompt in prompts:
                row = {"id": name, "prompt": without_control_tokens(prompt, special)}
                print(json.dumps(row), file=file)
            file.flush()
            data = job.data.model_copy(update={"source": file.name, "encoding": "utf-8"})
            job = job.model_copy(update={"data": data})
            display = stack.enter_context(self._compute.screen.display(self._judge.key))
            gpus = has_gpus(job, self._compute.address)
            attempt = Attempt(job, child, gpus, display, stack, advises=False)
            self._draw(attempt)
            attempt.end_drawing()
            attempt.aggregate()
            return dict(attempt.plan.errors().values())


def _first_id(case: Case) -> str:
    return f"{case.place.row}-{case.place.key}"


def _retry_id(case: Case) -> str:
    """The tokens spent so far grow with each try, so each has an id, and a seed, of its own."""
    assert case.earlier
    return f"{_first_id(case)}-{case.earlier.generated_tokens}"


def _stored_replies(child: Folder) -> Replies:
    return {reply["question_id"]: reply for reply in Run(child).samples(_REPLY).to_pylist()}
