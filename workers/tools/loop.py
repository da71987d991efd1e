"""The tool loop: the engine draws a turn, its calls run, and the engine goes on after the results.

Each turn is a request of its own. While a sample's calls run, another sample has its slot.

The next turn finds the trace in the engine's prefix cache, unless that memory has been given away.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from ...jobs.model.engine_config import EngineConfig
from ...jobs.model.finding import Model, find_model
from ...jobs.sample import CallStatus, Ending, Sample, ToolCall, sample_seed
from ...jobs.sandbox.inside.limits import MOST_BYTES, MOST_PROCESSES
from ...jobs.sandbox.interpreters import Interpreter, InterpreterPool
from ...jobs.spec import Job
from ...jobs.store.manifest import EngineFacts
from ..batch_slots import BatchSlots
from ..draw import Draw
from ..engines.protocol import Request
from .calls import Call
from .trace import Trace
from .turns import CallingTurn, Turns

_NO_OUTPUT = "The code ran and printed nothing."
_NO_CALLS_LEFT = "The call was not run: no calls are left. Give your final answer now."
_UNDONE = "Nothing of this call is kept. Variables from earlier calls are still there."

Outcome = tuple[str, CallStatus]


class ToolLoop:
    def __init__(self, job: Job, model: Model, pool: InterpreterPool) -> None:
        self._job, self._pool, self._turns = job, pool, Turns(job, model)
        self.settings = self._turns.settings
        self._limit_reasons = {
            "time": f"it ran for more than {job.answers.time_limit:g} s",
            "memory": f"it used more than {job.answers.memory_limit} MiB of memory",
            "processes": f"it started more than {MOST_PROCESSES} processes or threads",
            "output": f"it printed more than {MOST_BYTES >> 20} MiB",
            "crash": "the interpreter exited",
        }

    @classmethod
    def of(cls, job: Job, pool: InterpreterPool) -> Self:
        """Make a job's loop. This loads the tokenizer, so call it off the event loop."""
        return cls(job, find_model(EngineConfig.of(job), job.prompt.chat is False), pool)

    async def generate(self, draw: Draw, slots: BatchSlots, facts: EngineFacts) -> Sample:
        request = draw.request
        trace = Trace(request, facts, is_billed=not self._job.engine.traits.loads_weights)
        draw.so_far = trace.so_far
        seed = request.seed or sample_seed(0, request.prompt.question_id, request.sample_index)
        completed = (call.code for call in trace.calls if call.status == "completed")
        interpreter = Interpreter(self._pool, self._job.answers, seed or 0, completed)
        try:
            while True:
                turn = trace.waiting = await slots.engine.generate(request)
                calling = self._turns.read_calls(turn, request.prompt, not request.history.turns)
                if not calling:
                    return turn if turn.void else trace.ending_with(turn)
                if turn.generated_tokens >= request.limit:
                    return trace.ending_with(_cut_short(turn, "max_tokens"))
                if trace.calls and trace.calls[-1].status == "refused":  # it called after a refusal
                    refused: list[Outcome] = [("", "refused")] * len(calling.calls)
                    last = replace(turn, text=calling.text)
                    return trace.ending_with(_with_calls(last, calling, refused, request, trace))
                request.waits_because = "a tool call is running"
                with slots.lent():
                    outcomes = await self._run(calling.calls, interpreter, len(trace.calls))
                request.waits_because = None
                outputs = [output for output, _ in outcomes]
                answered = self._turns.answered(turn, calling, outputs, request.prompt, facts)
                held = len(request.prompt.token_ids or ()) + trace.length + answered.length
                if facts.context and held >= facts.context:
                    return trace.ending_with(_cut_short(turn, "context"))
                trace.add(_with_calls(answered, calling, outcomes, request, trace))
        finally:
            interpreter.close()

    async def _run(
        self, calls: Sequence[Call], interpreter: Interpreter, made: int
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for number, call in enumerate(calls, made + 1):
            if number > self._job.sampling.max_tool_calls:
                outcomes.append((_NO_CALLS_LEFT, "refused"))
            elif call.fault:
                outcomes.append((call.fault, "unreadable"))
            else:
                output, limit = await interpreter.run(call.code)
                output = self._turns.readable(output.strip("\n"))
                if limit:
                    stopped = (
                        f"{output}\nError: the call was stopped, as {self._limit_reasons[limit]}."
                    )
                    outcomes.append((f"{stopped} {_UNDONE}".lstrip("\n"), "undone"))
                else:
                    outcomes.append((output or _NO_OUTPUT, "completed"))
        return outcomes


def _cut_short(turn: Sample, ending: Ending) -> Sample:
    """End a sample that has no room to go on after its call. A larger limit continues it."""
    return replace(turn, ended_by=ending, stop_reason=None)


def _with_calls(
    turn: Sample, calling: CallingTurn, outcomes: Sequence[Outcome], request: Request, trace: Trace
) -> Sample:
    before = len(request.history.text)
    places = before + calling.start, before + len(calling.text), before + len(turn.text)
    calls = [
        ToolCall(call.code, output, status, calling.role, *places, trace.length + turn.length)
        for call, (output, status) in zip(calling.calls, outcomes, strict=True)
    ]
    return replace(turn, calls=calls)
