"""Adds two things to vLLM's structured output: resuming a grammar, and checking it only once.

A continued sample's earlier tokens reach vLLM as the end of its prompt, which a grammar ignores. A
request says under `HELD` how many of them the grammar has seen.
"""

from concurrent.futures import Future
from functools import cache
from typing import Any

HELD = "manyvote_held"


def resume_grammars() -> None:
    """Have vLLM go through a request's `HELD` tokens. Call it as the engine's process starts."""
    from vllm.v1.structured_output import StructuredOutputManager

    start_grammar = StructuredOutputManager.grammar_init

    def start_and_advance(manager: Any, request: Any) -> None:
        start_grammar(manager, request)
        if not (structured := request.structured_output_request):
            return
        structured.reasoning_ended = True  # or a reasoning parser would hold the grammar back
        if held := (request.sampling_params.extra_args or {}).get(HELD):
            grammar = structured._grammar
            grammar = grammar.result() if isinstance(grammar, Future) else grammar
            grammar.accept_tokens(request.request_id, list(request.prompt_token_ids[-held:]))

    StructuredOutputManager.grammar_init = start_and_advance


@cache
def check_each_grammar_once() -> None:
    """Have vLLM check a grammar once, not for each request. 1,000 labels take it 12 ms."""
    from vllm.v1.structured_output import backend_xgrammar

    check, passed = backend_xgrammar.validate_xgrammar_grammar, set()

    def check_once(params: Any) -> None:
        grammar = params.structured_outputs.structural_tag
        if grammar is None or grammar not in passed:
            check(params)
            passed.add(grammar)

    backend_xgrammar.validate_xgrammar_grammar = check_once
