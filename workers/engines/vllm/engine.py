"""The `vllm` engine: one request per sample, with prefix caching to share the prompt."""

import asyncio
import itertools
import math
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
import vllm
from vllm.exceptions import VLLMValidationError
from vllm.lora.request import LoRARequest

from ....jobs.errors import InputError
from ....jobs.model.adapter import Adapter
from ....jobs.model.engine_config import EngineConfig, Feature, features_of
from ....jobs.model.files import fetch_weights
from ....jobs.model.finding import Model, find_model
from ....jobs.sample import Prompt, Sample
from ....jobs.store.manifest import EngineFacts
from ....jobs.terminal import one_line
from ..adapters import Adapters
from ..capacity import Capacity
from ..decoding.answer_hold import AnswerHold
from ..decoding.partial_sample import PartialSample
from ..decoding.stop_and_ban import StopsAndBans, stops_for
from ..form import Form, answer_grammar
from ..protocol import CHEAP_ON_CPU, Request, RequestError, Settings
from ..speculation.drafter import number_tokens
from .arguments import Forcing, forcing_params, hold_to, sampling_params
from .checkpoints import Layout, load_in_place
from .cpu.prefill_limiter import STEP_WORK, PrefillLimiter
from .grammars import check_each_grammar_once
from .images import ImagePrompts
from .launch import Launched, is_measured, stop
from .output_hook import OutputHook
from .self_test import LEAST_K, SelfTests, Tokens, Trial
from .speculation.arguments import PROMPT_LENGTH, TRIAL_DRAFTS
from .speculation.trial import check_drafts
from .versions import naming, untested

TRIAL_SECONDS = 300.0
"""How long a trial may go without a token. Its first step may compile kernels."""
Result = TypeVar("Result")


class VllmEngine:
    def __init__(
        self,
        launched: Launched,
        model: Model,
        features: frozenset[Feature],
        warnings: Sequence[str] = (),
    ) -> None:
        """Await `set_up` before anything else."""
        llm, self._faults, self._stats, full_context = launched
        self.llm, self._features, config = llm, features, llm.vllm_config
        self._context: int = config.model_config.max_model_len
        self._take_model(model, Path(config.model_config.model))
        self._layout = Layout.of(model, self._weights)
        self._shrunk = self._context < full_context
        self._facts = EngineFacts(
            dtype=str(config.model_config.dtype).removeprefix("torch."),
            device=_device_name(),
            vocab_size=config.model_config.get_vocab_size(),
            context=self._context,
            drafts=config.speculative_config is not None,
            short_of_memory=self._shrunk and is_measured(config),
            versions={m.__name__: str(m.__version__) for m in (vllm, torch, transformers)},
        )
        self._adapters, self._adapter_ids = Adapters(self._add, self._remove), itertools.count(1)
        self._hook, self._images = OutputHook(llm.output_processor), ImagePrompts(llm)
        size = sum(f.stat().st_size for f in self._weights.iterdir() if f.is_file())
        # A step reads the weights once, and the cache of every token in the batch.
        self._doubling_tokens = size / cache_bytes_a_token(config.model_config)
        parallel = config.parallel_config
        copies = model.shape.cache_copies(parallel.tensor_parallel_size)  # each of which is read
        self._doubling_tokens /= max(copies / parallel.decode_context_parallel_size, 1)
        self._on_cpu = config.device_config.device_type == "cpu"
        self._limiter = PrefillLimiter(STEP_WORK / size if self._on_cpu else math.inf)
        sequences = config.scheduler_config.max_num_seqs
        cache_tokens = config.cache_config.kv_cache_size_tokens
        self._capacity = capacity = Capacity(sequences, cache_tokens, self._context)
        self._stats.follow(self._hook, capacity.saw)
        self._self_tests = SelfTests(llm, self._draw_trial, lambda: capacity.idle, features)
        self._has_priorities = config.scheduler_config.policy == "priority"
        replays = config.model_config.enable_trace_replay
        self._forcing: Forcing = "trace replay" if replays else "one token"
        self._untested = untested(vllm.__version__, self._on_cpu)
        self._warnings = warnings
        self._unheld: dict[Settings, str] = {}
        """Why vLLM cannot hold a run to its form."""

    async def set_up(self) -> None:
        """Install our parts in vLLM's processes, and try the drafts if there is a drafter."""
        await self._while_it_answers(self._install())

    async def _install(self) -> None:
        if self._on_cpu:
            await self.llm.collective_rpc("manyvote_make_stage_buffers")
            if all(await self.llm.collective_rpc("manyvote_replace_draw")):
                self._forcing = "our draw"
            await self.llm.collective_rpc("manyvote_keep_freed_memory")
        if not self._facts.drafts:
            return
        numbers = number_tokens(self._model.tokenizer.get_vocab())
        await self.llm.collective_rpc("manyvote_start_drafting", args=(numbers,))
        self.llm.input_processor.speculative_config = None  # our verifier refuses no setting
        await self._self_tests.require(frozenset(), 0)
        k = LEAST_K if "capture" in self._features else 0
        if fault := await check_drafts(self._draw_trial, k):
            raise RuntimeError(fault)

    def _take_model(self, model: Model, weights: Path) -> None:
        self._model, self._weights, self._stops = model, weights, stops_for(model, self._context)

    async def reload(self, config: EngineConfig) -> bool:
        assert config.model
        if config.images:  # vLLM would keep the last model's processor, and its encoded images
            return False
        weights = fetch_weights(config.model, config.revision, "model")
        model = find_model(config)
        self._stats.log()
        if not (obstacle := self._layout.why_not(Layout.of(model, weights))):
            loading = load_in_place(self.llm, weights)
            obstacle = await self._while_it_answers(loading, is_trial=False)
        if obstacle:
            print(f"The next model is not loaded in place, since {obstacle}.", flush=True)
            return False
        self._take_model(model, weights)
        return True

    @property
    def capacity(self) -> int:
        return self._capacity.capacity()

    @property
    def cheap_capacity(self) -> float:
        by_cache = self._capacity.cheap_capacity(self._doubling_tokens)
        return min(by_cache, CHEAP_ON_CPU) if self._on_cpu else by_cache

    async def prepare(self, settings: Settings) -> EngineFacts:
        sampling = settings.sampling
        warnings = [warning for warning in (self._untested, *self._warnings) if warning]
        try:
            await self._adapters.fetch(settings)  # a download is no part of the trial's time
            with naming(self._untested):
                await self._while_it_answers(self._try_out(settings))
        except BaseException:
            self.release(settings)
            raise
        self._capacity.open(settings)
        if settings.form and (why := self._unheld.get(settings)):
            warnings.append(
                f"vLLM cannot hold samples to {settings.form.key} ({why}), so they are only "
                "checked afterwards, and those that do not fit abstain."
            )
        capture = "raw_logits" if settings.top_logits else "off"
        if settings.top_logits and not self._self_tests.captures:
            capture = "logprobs"
            warnings.append(
                "Raw logits cannot be captured from this vLLM (the worker's log says why), so the "
                "run stores log-probabilities. For logits, install vllm 0.35."
            )
        if self._context < 2 * sampling.limit and (warning := self._why_context_is_short()):
            warnings.append(warning)
        return self._facts.model_copy(update={"capture": capture, "warnings": warnings})

    def _why_context_is_short(self) -> str | None:
        if self._shrunk:
            return (
                f"vLLM has memory for a context of only {self._context} tokens, which may cut "
                "samples short. Give it more: raise workers.tensor_parallel_size, or set "
                "engine.args.kv_cache_memory_bytes."
            )
        if self._context < (self._model.context or 0):
            return (
                f"vLLM gives this model a context of only {self._context} tokens, which may cut "
                f"samples short. Its config says {self._model.context}: to ask for that, set "
                "engine.args.max_model_len."
            )
        return None

    def release(self, settings: Settings) -> None:
        self._capacity.release(settings)
        self._adapters.release(settings)
        self._unheld.pop(settings, None)

    async def _while_it_answers(
        self, work: Coroutine[Any, Any, Result], is_trial: bool = True
    ) -> Result:
        """Await a call, or raise once vLLM's output handler ends. A dead process never answers."""
        task, handler, tokens = asyncio.create_task(work), self.llm.output_handler, None
        try:
            while not (task.done() or handler.done()) and tokens != self._hook.tokens:
                tokens = self._hook.tokens
                await asyncio.wait(
                    [task, handler],
                    timeout=TRIAL_SECONDS if is_trial else None,
                    return_when="FIRST_COMPLETED",
                )
            if task.done():
                return task.result()
        finally:
            task.cancel()
        if handler.done():
            raise RuntimeError(f"vLLM's engine died as it started. {self._faults.first() or ''}")
        raise RuntimeError(f"vLLM gave no token in {TRIAL_SECONDS:g} s of its start-up trial.")

    async def _try_out(self, settings: Settings) -> None:
        if settings.adapter:
            await self._adapters.open(settings)
        try:  # what vLLM refuses in the settings, it would refuse for every question
            await self._try_settings(settings)
        except (RequestError, VLLMValidationError) as error:
            raise InputError(f"{error} Check the job's sampling settings.") from error
        k = settings.top_logits
        if settings.form:
            await self._try_form(settings, settings.form)
        await self._self_tests.require(features_of(settings.sampling, k, bool(settings.form)), k)

    async def _try_form(self, settings: Settings, form: Form) -> None:
        check_each_grammar_once()
        params = sampling_params(self._stops(settings), seed=0, max_tokens=1, logprobs=None)
        hold_to(params, answer_grammar(form), 0)
        try:
            await self._validate(params)
        except (VLLMValidationError, ValueError) as error:
            self._unheld[settings] = one_line(str(error.__cause__ or error))[-200:]

    async def _try_settings(self, settings: Settings) -> None:
        """Draw a trial with a run's settings. If the engine is busy, only validate them."""
        trial = Trial(settings.sampling.model_copy(update={"max_tokens": 1}))
        if self._capacity.idle:
            await self._draw_trial(trial)
            return
        await self._validate(
            sampling_params(self._stops(settings), seed=0, max_tokens=1, logprobs=None)
        )

    async def _validate(self, params: Any) -> None:
        prompt = {"type": "token", "prompt_token_ids": list(Trial.prompt)}
        tasks = await self.llm.get_supported_tasks()
        self.llm.input_processor.process_inputs("trial", prompt, params, supported_tasks=tasks)

    async def _add(self, adapter: Adapter, folder: Path) -> Any:
        """Load an adapter under a new name and id.

        The name keys the prefix cache, so none is reused.
        """
        if not self.llm.vllm_config.lora_config:
            raise adapter.refusal("vLLM was started without enable_lora")
        await asyncio.to_thread(adapter.check_fits, folder, self._weights)
        number = next(self._adapter_ids)
        lora = f"adapter-{number}", number, str(folder)
        source = [adapter.name, adapter.revision]
        faults = await self.llm.collective_rpc("manyvote_add_adapter", args=(*lora, source))
        if fault := next(filter(None, faults), None):
            raise adapter.refusal(fault)
        return LoRARequest(*lora)

    async def _remove(self, lora: Any) -> None:
        await self.llm.remove_lora(lora.lora_int_id)

    async def _draw_trial(self, trial: Trial) -> Tokens:
        stops = StopsAndBans(trial.sampling, self._model, self._context)
        if trial.banned is not None:
            stops.bad_words = [(trial.banned,)]
        settings = Settings(trial.sampling, trial.top_logits, form=trial.form)
        request = Request(Prompt(0, "self-test", trial.prompt), settings, 0, trial.seed)
        if trial.drawn:
            tokens = {"token_ids": np.array(trial.drawn, np.int32)}
            request.continues = Sample("", "max_tokens", len(trial.drawn), tokens=tokens)
        return (await self._generate(request, stops, trial.drafts)).tokens

    async def generate(self, request: Request) -> Sample:
        return await self._generate(request, self._stops(request.settings))

    async def _generate(
        self, request: Request, stops: StopsAndBans, drafts: bool | None = None
    ) -> Sample:
        form = None if request.settings in self._unheld else request.settings.form
        partial = PartialSample(request, stops, AnswerHold(form, request, stops) if form else None)
        with self._capacity.drawing(request) as lengths:
            lengths.started(partial.question_tokens)
            await self._draw(partial, drafts)
        lengths.finished(len(request.history.token_ids) + len(partial.token_ids))
        sample = partial.finish()
        if request.settings.top_logits and "top_ids" not in sample.tokens:
            raise RuntimeError("vLLM returned a sample without its logits.")
        return sample

    async def _draw(self, partial: PartialSample, drafts: bool | None) -> None:
        k = partial.request.settings.top_logits
        logprobs = (0 if self._self_tests.captures else k) if k else None
        while not partial.ended_by:
            if partial.forced_tokens:
                await self._force(partial, logprobs)
                continue
            # vLLM looks for bad words in new tokens only. Where a continued sample broke off in
            # the middle of one, it goes a token at a time until it is past.
            begun = partial.stops.unfinished_bad_words(partial.token_ids)
            params = sampling_params(
                partial.stops,
                seed=partial.request.seed,
                max_tokens=1 if begun else partial.left,
                logprobs=logprobs,
                drawn=len(partial.token_ids),
                also_banned=[rest for rest in begun if len(rest) == 1],
            )
            if drafts is not None:
                params.extra_args = {TRIAL_DRAFTS: drafts}
            if (grammar := partial.grammar) and partial.hold:
                hold_to(params, grammar, len(partial.token_ids) - partial.hold.start)
            reason = await self._submit(partial, params)
            if grammar and reason == "error" and not partial.ended_by:
                raise RequestError(
                    "The answer's form allows no token that the job allows. Check "
                    "sampling.bad_words and sampling.logit_bias."
                )
            goes_on = partial.forced_tokens or partial.grammar is not grammar
            if not (partial.ended_by or goes_on or (begun and reason == "length")):
                raise RuntimeError(f"vLLM ended a request unfinished ({reason}).")

    async def _force(self, partial: PartialSample, logprobs: int | None) -> None:
        """Force tokens, in one request where vLLM can, since each queues and may lose its cache."""
        at_once = 1 if self._forcing == "one token" else partial.left
        forced, start = partial.forced_tokens[:at_once], len(partial.token_ids)
        params = forcing_params(forced, self._forcing, partial.stops.sampling.temperature, logprobs)
        reason = await self._submit(partial, params)
        if not partial.ended_by and tuple(partial.token_ids[start:]) != forced:
            raise RuntimeError(f"vLLM did not write the tokens that end the thinking ({reason}).")

    async def _submit(self, partial: PartialSample, params: Any, retries: int = 3) -> str | None:
        prefix, settings = partial.prefix(), partial.request.settings
        lora = self._adapters[settings] if settings.adapter else None
        leave = await self._limiter.enter(prefix, (lora, partial.request.images))
        name, reason = self._hook.open(partial, leave), None
        prompt = {"type": "token", "prompt_token_ids": prefix}
        if len(prefix) > (asked := partial.question_tokens):
            params.extra_args = {**(params.extra_args or {}), PROMPT_LENGTH: asked}
        # Behind the others, a sample that goes on would wait until its cache was given away.
        priority = -1 if self._has_priorities and partial.request.tokens_made else 0
        try:
            if partial.request.images:
                prompt = await self._images.with_images(partial.request, prefix)
            outputs = self.llm.generate(prompt, params, name, lora_request=lora, priority=priority)
            async for output in outputs:
                reason = output.outputs[0].finish_reason
        except RequestError:
            raise
        except VLLMValidationError as error:
            raise RequestError(f"vLLM refused the request: {error}") from error
        except Exception as error:
            cause = self._faults.first() or repr(error.__cause__ or error)
            raise RuntimeError(f"vLLM's engine died. {cause}") from error
        finally:
            self._hook.close(name)
            leave()
        # The request that carried an image's pixels was cancelled. vLLM now sends them again.
        if reason == "error" and partial.request.images and partial.prefix() == prefix and retries:
            return await self._submit(partial, params, retries - 1)
        return reason

    async def close(self) -> None:
        self._adapters.close()
        self._stats.log()
        stop(self.llm)
        await asyncio.sleep(0)  # lets it close its sockets


def cache_bytes_a_token(model: Any) -> int:
    """Return the bytes of KV cache that one token takes.

    Latent attention keeps one vector per layer. Any other keeps a key and a value for each head.
    """
    vectors = 1 if model.use_mla else 2 * model.get_total_num_kv_heads()
    layer = vectors * model.get_head_size() * model.dtype.itemsize
    return max(int(model.get_total_num_hidden_layers() * layer), 1)


def _device_name() -> str:
    from vllm.platforms import current_platform

    try:
        return str(current_platform.get_device_name())
    except Exception:  # NVML is not always allowed to say
        return str(current_platform.device_type)
