"""Bias, penalties and bans, as vLLM applies them: before temperature and the cuts."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..decoding.stop_and_ban import StopsAndBans


def adjust(
    logits: Tensor, stops: StopsAndBans, samples: Sequence[Sequence[int]], seen: Tensor | None
) -> Tensor:
    """Return a float32 copy of the logits, with the bias, penalties and bans applied.

    `seen` marks each row's tokens so far. It is None without a repetition penalty.
    """
    sampling = stops.sampling
    logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    if bias := sampling.logit_bias:
        logits[:, list(bias)] += logits.new_tensor(list(bias.values()))
    if seen is not None:
        penalty = sampling.repetition_penalty
        values = logits[seen]
        logits[seen] = torch.where(values > 0, values / penalty, values * penalty)
    if sampling.presence_penalty or sampling.frequency_penalty:
        for row, token_ids in zip(logits, samples, strict=True):
            counts = np.bincount(np.asarray(token_ids, np.int64))
            drawn = counts.nonzero()[0]
            penalties = sampling.frequency_penalty * counts[drawn] + sampling.presence_penalty
            row[torch.from_numpy(drawn).to(row.device)] -= row.new_tensor(penalties)
    if stops.bad_words or sampling.min_tokens:
        bans = [(row, token) for row, ids in enumerate(samples) for token in stops.banned(ids)]
        if bans:
            logits[tuple(torch.tensor(bans, device=logits.device).T)] = -math.inf
    return logits
