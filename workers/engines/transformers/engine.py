"""The `transformers` engine. The model runs on a thread of its own, a step at a time.

The base model and each adapter have a batch of their own, and take a step in turn.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ....jobs.model.adapter import Adapter
from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.finding import Model, find_model
from ....jobs.sample import Sample
from ....jobs.store.manifest import EngineFacts
from ..adapters import Adapters
from ..decoding.partial_sample import PartialSample
from ..decoding.stop_and_ban import stops_for
from ..protocol import CHEAP_ON_CPU, Engine, Request, RequestError, Settings
from .batch import Batch, PlainBatch
from .beams import BeamSearch
from .decoder import Decoder, Generation
from .loading import load, memory_for_cache, new_batch, with_adapter

_ONE_AT_A_TIME = (
    "The transformers engine decodes one question at a time with this model. "
    "engine.name=vllm is much faster."
)


async def start(config: EngineConfig) -> Engine:
    thread = ThreadPoolExecutor(1, "model", initializer=torch.set_grad_enabled, initargs=(False,))
    try:
        described = find_model(config)
        model, most_rows = await asyncio.wrap_future(thread.submit(load, config))
    except BaseException:
        thread.shutdown(wait=False)
        raise
    return TransformersEngine(thread, config, described, model, most_rows)


class _Runner:
    """The base model or one adapter's, with the samples that it is drawing."""

    def __init__(self, model: Any) -> None:
        self.model, self.beams = model, BeamSearch(model)
        # Made when first needed: Transformers finds beams in models that we cannot decode.
        self.decoder: Decoder | None = None

    @property
    def share(self) -> float:
        return self.decoder.share if self.decoder else 0

    def step(self, arrivals: Sequence[Generation], taken: float) -> list[Generation]:
        beams = [row for row in arrivals if row.partial.stops.sampling.use_beam_search]
        others = [row for row in arrivals if row not in beams]
        return self.beams.step(beams) + (self.decoder.step(others, taken) if self.decoder else [])


class TransformersEngine:
    def __init__(
        self, thread: Executor, config: EngineConfig, described: Model, model: Any, most_rows: int
    ) -> None:
        device = model.device.type
        # On a GPU, launching this engine's kernels takes about as long as a full batch's work.
        self.cheap_capacity = CHEAP_ON_CPU if device == "cpu" else most_rows
        self._facts = EngineFacts(
            dtype=str(model.dtype).removeprefix("torch."),
            device=torch.cuda.get_device_name() if device == "cuda" else device,
            vocab_size=described.vocab_size,
            context=described.context,
            versions={name: version(name) for name in ("torch", "transformers")},
        )
        self._thread, self._stops = thread, stops_for(described, described.context)
        self._config, self._most_rows = config, most_rows
        self._memory = memory_for_cache(config, model)
        self._base, self._attention = _Runner(model), model.config._attn_implementation
        self._adapters = Adapters(self._load_adapter)
        self._rows_that_fit: dict[Settings, int] = {}
        self._arrivals: list[Generation] = []
        self._results: dict[Generation, tuple[_Runner, asyncio.Future[None]]] = {}
        self._wanted = asyncio.Event()
        self._loop = asyncio.create_task(self._run())

    @property
    def capacity(self) -> int:
        """The rows that fit the run with the longest samples. Beams wait outside any batch."""
        fit = self._rows_that_fit
        drawn = [rows for run, rows in fit.items() if not run.sampling.use_beam_search]
        return min(drawn) if drawn else max(fit.values(), default=self._most_rows)

    async def prepare(self, settings: Settings) -> EngineFacts:
        sampling, warnings = self._stops(settings).sampling, []
        try:
            if self._is_adapted(settings):
                await self._adapters.open(settings)
            if sampling.use_beam_search:
                self._rows_that_fit[settings] = sampling.n
            else:
                batch = await self._batch_of(self._runner_of(settings))
                longest = min(sampling.planned_tokens, self._facts.context or sampling.limit)
                self._rows_that_fit[settings] = batch.capacity(longest)
                warnings = [_ONE_AT_A_TIME] if isinstance(batch, PlainBatch) else []
        except BaseException:
            self.release(settings)
            raise
        capture = "raw_logits" if settings.top_logits else "off"
        return self._facts.model_copy(update={"capture": capture, "warnings": warnings})

    def release(self, settings: Settings) -> None:
        self._rows_that_fit.pop(settings, None)
        self._adapters.release(settings)

    async def generate(self, request: Request) -> Sample:
        if self._loop.done():
            self._loop.result()
        if request.continues and request.settings.sampling.use_beam_search:
            raise RequestError("A beam cannot be continued: a longer search finds other beams.")
        row = Generation(PartialSample(request, self._stops(request.settings)))
        if not row.partial.ended_by:
            finished = asyncio.get_running_loop().create_future()
            self._results[row] = self._runner_of(request.settings), finished
            self._arrivals.append(row)
            self._wanted.set()
            try:
                await finished
            except asyncio.CancelledError:
                row.cancelled = True
                raise
        if row.refusal:
            raise row.refusal
        return row.partial.finish()

    async def close(self) -> None:
        for row in self._results:
            row.cancelled = True
        self._adapters.close()
        self._loop.cancel()
        await asyncio.gather(self._loop, return_exceptions=True)
        await asyncio.to_thread(self._thread.shutdown)
        self._results.clear()
        del self._base
        torch.cuda.empty_cache()  # does nothing without CUDA

    def _is_adapted(self, settings: Settings) -> bool:
        """Whether a request needs a runner of its own. An engine's only adapter is in its base."""
        return settings.adapter != self._config.only_adapter

    def _runner_of(self, settings: Settings) -> _Runner:
        return self._adapters[settings] if self._is_adapted(settings) else self._base

    async def _batch_of(self, runner: _Runner) -> Batch:
        def decoder() -> Decoder:  # on the model's thread, so that two runs make only one
            sizes = self._most_rows, self._memory
            runner.decoder = runner.decoder or Decoder(
                new_batch(self._config, runner.model, *sizes)
            )
            return runner.decoder

        if runner.decoder:  # no need to wait for the thread, which may be in a long search
            return runner.decoder.batch
        return (await asyncio.wrap_future(self._thread.submit(decoder))).batch

    async def _load_adapter(self, adapter: Adapter, folder: Path) -> _Runner:
        given = self._base.model, adapter, folder, self._attention
        return _Runner(await asyncio.wrap_future(self._thread.submit(with_adapter, *given)))

    def _step(self, arrivals: dict[_Runner, list[Generation]]) -> list[Generation]:
        done = []
        for runner, rows in arrivals.items():
            done += runner.step(rows, sum(other.share for other in arrivals if other is not runner))
        return done

    async def _take_a_step(self) -> None:
        arrivals: dict[_Runner, list[Generation]] = {r: [] for r, _ in self._results.values()}
        for row in self._arrivals:
            arrivals[self._results[row][0]].append(row)
        self._arrivals = []
        for row in await asyncio.wrap_future(self._thread.submit(self._step, arrivals)):
            if not (finished := self._results.pop(row)[1]).done():
                finished.set_result(None)

    async def _run(self) -> None:
        failure: Exception = RuntimeError("The engine was closed.")
        try:
            while True:
                if not self._results:
                    self._wanted.clear()
                    await self._wanted.wait()
                await self._take_a_step()
                # Lets the worker fill the freed rows before the next step, not after it.
                await asyncio.sleep(0)
        except Exception as error:
            failure = error
            raise
        finally:
            for _, finished in self._results.values():
                if not finished.done():
                    finished.set_exception(failure)
