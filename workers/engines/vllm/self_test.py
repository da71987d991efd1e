"""What leans on vLLM's internals is tried before any sample depends on it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....jobs.model.engine_config import Feature
from ....jobs.spec.sections.decoding import SamplingSpec
from ....jobs.store.schemas import TEMPERED
from ..form import Form

Tokens = dict[str, Any]
LEAST_K = 10
"""Fewer alternatives could not tell a token that was banned from one that rounding moved."""
_FORCED = 97
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Trial:
    sampling: SamplingSpec
    top_logits: int = 0
    prompt: Sequence[int] = range(100, 104)
    banned: int | None = None
    drawn: Sequence[int] = ()
    """Tokens that it goes on from."""
    seed: int = 0
    drafts: bool | None = None
    """Whether it is drawn with drafts, if that is not left to the engine."""
    form: Form | None = None


Draw = Callable[[Trial], Awaitable[Tokens]]
_GREEDY = SamplingSpec(temperature=0, max_tokens=1)


class SelfTests:
    """Each feature is installed and tried once, so none is touched while a sample relies on it."""

    def __init__(
        self, llm: Any, draw: Draw, is_idle: Callable[[], bool], expected: frozenset[Feature]
    ) -> None:
        """`expected` features are tried with the first run's, since a later trial would queue."""
        self._llm, self._draw, self._is_idle, self._expected = llm, draw, is_idle, expected
        self.captures = True
        """True until our capture fails its self-test. Requests then get log-probabilities."""
        self._k, self._counts_earlier_tokens = 0, False
        self._faults: dict[Feature, str | None] = {}
        self._lock = asyncio.Lock()

    async def require(self, features: frozenset[Feature], k: int) -> None:
        if (wanted := features | self._expected) - self._faults.keys():
            async with self._lock:
                for feature in sorted(wanted - self._faults.keys()):
                    self._faults[feature] = await self._try(feature, max(k, LEAST_K))
        if fault := next(filter(None, map(self._faults.get, features)), None):
            raise RuntimeError(fault)
        # The capture only ever widens, and each sample keeps as much of it as it asked for.
        if self.captures and k > self._k:
            await self._llm.collective_rpc("manyvote_widen_capture", args=(k,))
            self._k = max(self._k, k)

    async def _try(self, feature: Feature, k: int) -> str | None:
        if feature == "bans":
            return await check_bans(self._draw)
        if feature == "grammar":
            return await check_grammar(self._draw, self._k if self.captures else 0)
        if feature == "penalties":
            if not self._counts_earlier_tokens:
                self._counts_earlier_tokens = True
                await self._llm.collective_rpc("manyvote_count_earlier_tokens")
            return await check_penalties(self._draw)
        passed = await start_capture(self._llm, self._draw, k)
        if not passed and not self._is_idle():  # the rest of the batch may have moved the logits
            while not self._is_idle():
                await asyncio.sleep(_POLL_SECONDS)
            passed = await start_capture(self._llm, self._draw, k)
        self.captures, self._k = passed, k
        return None


async def start_capture(llm: Any, draw: Draw, k: int) -> bool:
    """Install and test the capture. On False, vLLM returns its own top-k log-probabilities."""
    try:
        await llm.collective_rpc("manyvote_start_capture", args=(k,))
        passed = await captures_raw_logits(draw, k)
    except Exception:
        if llm.errored:
            raise
        logging.getLogger(__name__).exception("The capture failed its self-test.")
        passed = False
    await llm.collective_rpc("manyvote_end_self_test", args=(passed,))
    return passed


async def captures_raw_logits(draw: Draw, k: int) -> bool:
    """Check that no decoding control shows in the logits that follow one prompt.

    Those trials go one at a time: a quantised model's logits vary with the rest of the batch.
    """
    greedy = await draw(Trial(_GREEDY, k))
    best = int(greedy["token_ids"][0])
    biased = SamplingSpec(temperature=0, max_tokens=2, logit_bias={_FORCED: 100})
    cut = {"temperature": 0.5, "top_k": 2, "top_p": 0.9, "min_p": 0.1}
    penalties = {"repetition_penalty": 1.2, "presence_penalty": 2, "frequency_penalty": 2}
    plain = await draw(Trial(biased, k))
    controlled = await draw(Trial(biased.model_copy(update=cut | penalties), k))
    banned = await draw(Trial(_GREEDY, k, banned=best))
    batch = await asyncio.gather(*(draw(Trial(_GREEDY, k, range(90, 90 + n))) for n in (3, 5, 4)))
    top, total = greedy["top_logits"][0], greedy["logsumexp"][0]
    noise = rounding_of(top)

    def alike(one: Tokens, two: Tokens, step: int, *more: str) -> bool:
        names = ("top_logits", "logsumexp", "mean_logit", *more)
        return all(np.allclose(one[name][step], two[name][step], 0, noise) for name in names)

    repeated = plain["token_ids"].tolist() == controlled["token_ids"].tolist() == [_FORCED] * 2
    # At half the temperature the total lies above the top k's, and below the first times the sum.
    listed, tempered = controlled["top_logits"][0], controlled[TEMPERED][0]
    least, most = np.logaddexp.reduce(2 * listed), listed[0] + controlled["logsumexp"][0]
    checks = {
        "top k": top.shape == (k,) and (np.diff(top) <= 0).all(),
        "rows": all(own["token_logits"][0] == own["top_logits"][0, 0] for own in (greedy, *batch)),
        "figures": greedy["mean_logit"][0]
        < top[0]
        <= total
        <= top[0] + greedy["entropy"][0] + 0.01,
        "temperature": least - 0.01 <= tempered <= most + 0.01,
        "bias": alike(greedy, plain, 0),
        "top-k and top-p": alike(greedy, controlled, 0),
        "penalties": not repeated or alike(plain, controlled, 1, "token_logits"),
        "bans": alike(greedy, banned, 0)
        and (best in banned["top_ids"][0] or top[0] - top[-1] <= noise),
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        logging.getLogger(__name__).error("The capture failed its self-test: %s", ", ".join(failed))
    return not failed


def rounding_of(top: Any) -> float:
    """Return how far 16 bits may move a row's top k, when its batch changes."""
    return float(0.05 * (abs(top[0]) + top[0] - top[-1]) + 0.05)


async def check_bans(draw: Draw) -> str | None:
    (best,) = (await draw(Trial(_GREEDY)))["token_ids"].tolist()
    if best in (await draw(Trial(_GREEDY, banned=best)))["token_ids"]:
        return "vLLM drew a banned token, so it would ignore sampling.bad_words."
    return None


async def check_penalties(draw: Draw) -> str | None:
    """Check that a token's 60 earlier uses outweigh the bias that would pick it."""
    sampling = SamplingSpec(
        temperature=0, max_tokens=61, logit_bias={_FORCED: 60}, frequency_penalty=2
    )
    if _FORCED in (await draw(Trial(sampling, drawn=[_FORCED] * 60)))["token_ids"][60:]:
        return (
            "vLLM's presence and frequency penalties pass over a continued sample's first tokens."
        )
    return None


async def check_grammar(draw: Draw, k: int) -> str | None:
    """Check that a grammar goes on with a continued sample, and does not show in its logits."""
    sampling, form = SamplingSpec(temperature=0, max_tokens=16), Form(labels=["7 1"])
    held = await draw(Trial(sampling, k, form=form))
    token_ids = held["token_ids"].tolist()
    continued = await draw(Trial(sampling, form=form, drawn=token_ids[:-1]))
    if len(token_ids) < sampling.limit and len(continued["token_ids"]) != len(token_ids):
        return "vLLM starts the grammar of a continued sample again, which would spoil its answer."
    if k:
        free = await draw(Trial(_GREEDY, k))
        top = free["top_logits"][0]
        if not np.allclose(held["top_logits"][0], top, 0, rounding_of(top)):
            return "The logits are captured after a grammar has masked them, so they are not raw."
    return None
