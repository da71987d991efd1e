"""Lets prompts into the CPU build a few at a time.

That build cannot split a prefill, so it would read a whole context's worth of prompts in one step.
On a CPU that takes minutes without a token, which cannot be told from a hang.
"""

import asyncio
from collections.abc import Callable, Sequence

STEP_WORK = 5e11  # tokens times bytes of weights in one step: some seconds on one core
_SHARED = 32  # what a prompt costs when the one before it was the same: its last block


class PrefillLimiter:
    def __init__(self, tokens: float) -> None:
        self._free = tokens
        self._last: object = None
        self._lock, self._opened = asyncio.Lock(), asyncio.Event()

    async def enter(self, prompt: Sequence[int], adapter: object = None) -> Callable[[], None]:
        """Wait for room. Call what it returns, once or more, when the prompt has been read."""
        async with self._lock:
            while self._free <= 0:
                self._opened.clear()
                await self._opened.wait()
        cost = _SHARED if (prompt, adapter) == self._last else len(prompt)
        self._free, self._last = self._free - cost, (prompt, adapter)

        def leave() -> None:
            nonlocal cost
            self._free, cost = self._free + cost, 0
            self._opened.set()

        return leave
