"""The start-up trial of drafts: a sample that is drawn with them is the one drawn without."""

from dataclasses import replace

import numpy as np

from .....jobs.spec.sections.decoding import SamplingSpec
from ..self_test import Draw, Tokens, Trial, rounding_of

_TRIES = 5
_PROMPT = [97 + int(bit) for bit in "0010111001101000"]
# Two tokens take turns at random, so some drafts are kept and some are not. The penalty makes each
# position depend on the drafts before it, and the temperature lets rounding change few draws.
_SAMPLING = SamplingSpec(
    temperature=2, max_tokens=12, logit_bias={97: 100, 98: 100}, frequency_penalty=1
)


async def check_drafts(draw: Draw, k: int) -> str | None:
    """Say what is wrong with drafting, if anything is. Logits are checked unless `k` is 0.

    On a GPU the logits vary a little with a step's rows, which can change a draw. So a sample that
    differs is tried again with another seed.
    """
    for seed in range(_TRIES):
        trial = Trial(_SAMPLING, k, prompt=_PROMPT, seed=seed)
        plain = await draw(replace(trial, drafts=False))
        drafted = await draw(replace(trial, drafts=True))
        if np.array_equal(plain["token_ids"], drafted["token_ids"]):
            return "Drafts changed a sample's logits." if k and _differ(plain, drafted) else None
    return "Drafts changed a sample's tokens."


def _differ(plain: Tokens, drafted: Tokens) -> bool:
    top = next(name for name in ("top_logits", "top_logprobs") if name in plain)
    noise = max(map(rounding_of, plain[top]))
    return not np.allclose(plain[top], drafted[top], 0, noise)
