"""The sibling drafter and the check of drafts, in the model runner of vLLM 0.32.

That runner's own verifier samples wrongly above temperature 0, so it is replaced for every drafter.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors, SamplerOutput

from ...speculation.drafter import Drafter
from ..speculation.arguments import prompt_length_of
from .own_draw import OwnDraw

_CPU = torch.device("cpu")
# On a CPU, a draft's row costs about this share of a token, in a small batch and in a large one.
_ODDS_AT_HIGHEST_LEVEL, _ODDS_BELOW = 0.25, 0.8


class SiblingProposer:
    """Gives each sample its own number of drafts. A lower level asks for better odds."""

    def __init__(self, vllm_config: Any) -> None:
        sequences = vllm_config.scheduler_config.max_num_seqs
        self.drafter = Drafter(sequences, vllm_config.model_config.get_vocab_size(), _CPU)
        self.first_choices: Callable[[], Tensor | None] = lambda: None
        self._most: int = vllm_config.speculative_config.num_speculative_tokens
        self._slots: dict[str, int] = {}
        self._free = list(range(sequences))

    def load_model(self, *_: Any) -> None:
        """Do nothing, since the drafter has no weights."""

    def attach(self, runner: Any) -> None:
        """Take the runner's whole call, as it would not pass on the requests or the level."""
        self._runner = runner
        runner.propose_draft_token_ids = self.propose
        runner._input_fits_in_drafter = lambda _: True

    def propose(self, step: Any, sampled: list[list[int]], *_: Any) -> list[list[int]]:
        level, slots = step.num_spec_tokens_to_schedule, self._slots_of(sampled)
        best, width = self.first_choices(), max(map(len, sampled))
        tokens = torch.tensor([[*own, *[0] * (width - len(own))] for own in sampled])
        counts = torch.tensor([len(own) for own in sampled])
        self.drafter.learn(slots, tokens, counts, best, is_drafting=level > 0)
        if not level:
            return [[] for _ in sampled]
        drafts = self.drafter.draft(slots, self._most)
        odds = _ODDS_AT_HIGHEST_LEVEL if level == self._most else _ODDS_BELOW
        lengths = drafts.lengths(odds).tolist()
        return [own[:length] for own, length in zip(drafts.tokens.tolist(), lengths, strict=True)]

    def _slots_of(self, sampled: list[list[int]]) -> Tensor:
        """Return each request's slot. The runner's rows will not do, as they move between steps."""
        batch = self._runner.input_batch
        self._free += [self._slots.pop(name) for name in self._slots.keys() - set(batch.req_ids)]
        for row, name in enumerate(batch.req_ids):
            if name not in self._slots:
                self._slots[name] = slot = self._free.pop()
                length = batch.num_tokens_no_spec[row] - len(sampled[row])
                prefix = batch.token_ids_cpu[row, :length].tolist()
                self.drafter.begin(slot, prefix, prompt_length_of(self._runner.requests[name]))
        return torch.tensor([self._slots[name] for name in batch.req_ids])


class MatchingVerifier:
    """Calls the ordinary sampler once for each position, for as long as some draft matches."""

    def __init__(self, runner: Any, sampler: Any, draw: OwnDraw) -> None:
        from vllm.v1.sample.logits_processor import build_logitsprocs  # 0.35 has none

        self._runner, self._sampler, self._draw = runner, sampler, draw
        # For the sake of its own verifier, vLLM has left out those for min-p and bias.
        plain = copy.copy(runner.vllm_config)
        plain.speculative_config = None
        runner.input_batch.logitsprocs = build_logitsprocs(plain, _CPU, False, False)

    def __call__(self, step: Any, _odds: Any, logits: Tensor, metadata: Any) -> Any:
        """Return each request's tokens, with -1 after its last. Steps without drafts come too."""
        if not step.max_spec_len:
            return self._sampler(logits, metadata)
        runner, drafted = self._runner, torch.tensor(step.num_draft_tokens)
        outputs = [runner.requests[name].output_token_ids for name in runner.input_batch.req_ids]
        lengths, last_rows = [len(own) for own in outputs], step.bonus_logits_indices.long()
        inputs = runner.input_ids.gpu[step.logits_indices]
        rounds: list[Any] = []
        columns, is_going = [], torch.ones(len(outputs), dtype=torch.bool)
        while is_going.any():
            rows = torch.minimum(last_rows - drafted + len(rounds), last_rows)
            with self._draw.ahead(len(rounds), is_going.tolist()):
                rounds.append(self._sampler(logits.index_select(0, rows), metadata))
            tokens = rounds[-1].sampled_token_ids[:, 0]
            columns.append(tokens.where(is_going, -1))
            is_going &= (rows < last_rows) & (tokens == inputs[torch.minimum(rows + 1, last_rows)])
            # Penalties, bans and min_tokens read these lists.
            for row in is_going.nonzero()[:, 0].tolist():
                outputs[row].append(int(tokens[row]))
            for processor in metadata.logitsprocs.all:
                processor.update_state(None)
        for own, length in zip(outputs, lengths, strict=True):
            del own[length:]  # the runner adds them itself
        return SamplerOutput(torch.stack(columns, 1), _by_request(rounds))


def _by_request(rounds: list[Any]) -> Any:
    """Join vLLM's own log-probabilities, where requests asked for them."""
    if rounds[0].logprobs_tensors is None:
        return None
    parts = zip(*(each.logprobs_tensors[:3] for each in rounds), strict=True)
    return LogprobsTensors(*(torch.stack(part, 1).flatten(0, 1) for part in parts))
