"""A vLLM stat logger: it passes on how full the KV cache is, and writes to the worker's log."""

import time
from collections.abc import Callable
from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase

from .output_hook import OutputHook

_LOG_SECONDS = 10


class Stats(StatLoggerBase):  # type: ignore[misc]
    def __init__(self, vllm_config: Any = None, engine_index: int = 0) -> None:
        self._hook: OutputHook | None = None
        self._logged, self._peak = time.monotonic(), (0, 0, 0.0)
        self._tokens = self._drafts_kept = 0

    def follow(self, hook: OutputHook, on_step: Callable[[int, float, int], None]) -> None:
        """`on_step` gets how many requests run, their share of the cache, and how many wait."""
        self._hook, self._on_step = hook, on_step

    def record(self, scheduler_stats: Any, *_: Any, **__: Any) -> None:
        if not (self._hook and scheduler_stats):
            return
        running, used = scheduler_stats.num_running_reqs, scheduler_stats.kv_cache_usage
        self._on_step(running, used, scheduler_stats.num_waiting_reqs)
        if not self._peak[0]:  # the engine was idle until now
            self._logged = time.monotonic()
        most = self._peak
        waiting = max(most[1], scheduler_stats.num_waiting_reqs)
        self._peak = max(most[0], running), waiting, max(most[2], used)
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self.log()

    def log(self) -> None:
        if not self._hook or self._hook.tokens == self._tokens:
            return
        now, (running, waiting, used) = time.monotonic(), self._peak
        tokens = self._hook.tokens - self._tokens
        steps = tokens - (self._hook.drafts_kept - self._drafts_kept)
        rate = tokens / max(now - self._logged, 1e-3)
        print(
            f"{time.strftime('%H:%M:%S')} {rate:,.0f} tokens/s, {tokens / steps:.2f} tokens per "
            f"step; at most {running} running, {waiting} waiting and {used:.1%} of the KV cache "
            f"used; {self._hook.preemptions} preemptions so far",
            flush=True,
        )
        self._logged, self._peak = now, (0, 0, 0.0)
        self._tokens, self._drafts_kept = self._hook.tokens, self._hook.drafts_kept

    def log_engine_initialized(self) -> None:
        """Do nothing, since vLLM logs its cache's size itself."""
