"""The sibling drafter in the model runner of vLLM 0.35, in place of its suffix speculator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from ...speculation.drafter import Drafter
from .arguments import prompt_length_of


class SiblingSpeculator(BaseSpeculator):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self._states, self._device = req_states, device
        self._most: int = vllm_config.speculative_config.num_speculative_tokens
        self.first_choices: Callable[[], Tensor | None] = lambda: None
        """Returns the model's own best tokens of the last step, if they were captured."""
        # With this, vLLM shares a step's rows among the drafts by the odds that are noted here.
        self.enable_adaptive_verification = (
            vllm_config.speculative_config.enable_adaptive_verification
        )
        self.draft_token_confidence_probs = torch.zeros(
            req_states.max_num_reqs, self._most, device=device
        )
        self.drafter = self._new_drafter()

    def reset_state(self) -> None:
        """Forget the made-up requests of vLLM's warm-up."""
        del self.drafter  # first, or two tables would count against the KV cache
        self.drafter = self._new_drafter()

    def _new_drafter(self) -> Drafter:
        return Drafter(self._states.max_num_reqs, self._states.vocab_size, self._device)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """Do nothing, since the drafter has no CUDA graph."""

    def capture(self) -> None:
        """Do nothing, since the drafter has no CUDA graph."""

    def add_request(self, slot: int, request: Any) -> None:
        self.drafter.begin(slot, request.prefill_token_ids, prompt_length_of(request))

    @torch.inference_mode()
    def propose(
        self,
        input_batch: Any,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: Any,
        aux_hidden_states: Any,
        num_sampled: Tensor,
        *_: Any,
        dummy_run: bool = False,
        num_speculative_tokens: int | None = None,
        **__: Any,
    ) -> Tensor:
        slots = input_batch.idx_mapping.long()
        drafts: Tensor = slots.new_zeros(len(slots), self._most)
        if dummy_run:
            return drafts
        length = self._most if num_speculative_tokens is None else num_speculative_tokens
        tokens = self._new_tokens(slots, num_sampled, bool(input_batch.num_draft_tokens))
        self.drafter.learn(slots, tokens, num_sampled, self.first_choices(), is_drafting=length > 0)
        if length:
            guessed = self.drafter.draft(slots, length)
            drafts[:, :length] = guessed.tokens
            self.draft_token_confidence_probs[: len(slots), :length] = guessed.odds
            # The ranks' tables may differ, where two keys were written to one place at once.
            drafts = get_tp_group().broadcast(drafts)
        return drafts

    def _new_tokens(self, slots: Tensor, counts: Tensor, had_drafts: bool) -> Tensor:
        history = self._states.all_token_ids.gpu
        starts = self._states.total_len.gpu[slots] - counts
        ahead = torch.arange(1 + self._most if had_drafts else 1, device=self._device)
        places = (starts[:, None] + ahead).clamp(max=history.shape[1] - 1)
        tokens: Tensor = history[slots[:, None], places]
        return tokens
