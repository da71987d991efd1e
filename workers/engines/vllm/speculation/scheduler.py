"""vLLM's scheduler, which asks the governor how many tokens to draft, and times its steps."""

import time
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

from ...speculation.governor import Governor
from .arguments import MODE, TRIAL_DRAFTS, sibling_drafter

_MOST_PREFILL = 0.25  # prompt tokens for each sample, in a step whose time still says something


class DraftCounts:
    """Stands in for vLLM's table of how many tokens to draft at each batch size."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler, self._table = scheduler, scheduler.dynamic_sd_lookup
        mode = scheduler.vllm_config.additional_config[MODE]
        self._most: int = 0 if mode == "off" else scheduler.num_spec_tokens
        self._governor = Governor(self._most) if mode in ("auto", "off") else None
        self._checked, self._then = 0, time.perf_counter()

    def __getitem__(self, batch: int) -> int:
        if (asked := self._asked_by_trial()) is not None:
            return self._most if asked else 0
        if self._governor:
            return self._governor.choose(batch)
        return self._table[batch] if self._table else self._most

    def time_step(self, step: Any, output: Any) -> None:
        """Give the governor a step's time, if the step before it drafted at the same level.

        A step checks what the step before it drafted, so only such a pair measures one level.
        """
        if not (self._governor and (batch := len(step.num_scheduled_tokens))):
            return
        now, level = time.perf_counter(), step.num_spec_tokens_to_schedule
        drafts = sum(map(len, step.scheduled_spec_decode_tokens.values()))
        prefill = step.total_num_scheduled_tokens - batch - drafts
        tokens = sum(map(len, output.sampled_token_ids or ()))
        if level == self._checked and tokens and prefill <= _MOST_PREFILL * batch:
            self._governor.observe(level, batch, tokens, now - self._then)
        self._checked, self._then = level, now

    def _asked_by_trial(self) -> bool | None:
        """Return whether the start-up trial wants drafts, if it runs. It is the only request."""
        running = self._scheduler.running
        extra: dict[str, bool] = (running and running[0].sampling_params.extra_args) or {}
        return extra.get(TRIAL_DRAFTS)


class DraftingScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dynamic_sd_lookup = DraftCounts(self)

    def update_from_output(self, step: Any, output: Any, *more: Any, **named: Any) -> Any:
        self.dynamic_sd_lookup.time_step(step, output)
        return super().update_from_output(step, output, *more, **named)


class AsyncDraftingScheduler(DraftingScheduler, AsyncScheduler):  # type: ignore[misc]
    """For a GPU, whose next step is scheduled while one runs."""


def schedule_drafts(config: Any, mode: str) -> None:
    scheduler = config.scheduler_config
    is_async = scheduler.async_scheduling
    scheduler.scheduler_cls = AsyncDraftingScheduler if is_async else DraftingScheduler
    config.additional_config = {**config.additional_config, MODE: mode}


# Each of vLLM's processes must know the drafter. All import this module, with their config.
sibling_drafter()
