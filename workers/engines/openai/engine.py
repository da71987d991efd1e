"""The `openai` engine. A wrong URL, key, model or setting fails at the start, on a short probe.

A later fault is blamed on its question only if the server still answers that probe.
"""

import asyncio
import os
import time
from dataclasses import replace
from typing import Any

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.finding import Model, find_model
from ....jobs.sample import Prompt, Sample
from ....jobs.store.manifest import EngineFacts
from ..protocol import Engine, Request, RequestError, Settings
from .arguments import ServerArgs, read_args
from .body import ABOUT_LOGPROBS, Dialect
from .client import Client
from .errors import AccountError, BusyError, RefusalError, ServerError, SilenceError
from .reply import Reply

_PROBE = Prompt(0, "probe", None, "Say hello.", [{"role": "user", "content": "Say hello."}])
_PROBE_TOKENS, _PROBE_TOKENS_TO_REASON = 16, 512  # GPT-5 refuses a limit below 16
_PROBE_SEED = 2**63 - 25  # as large as a sample's
_TOO_LONG = r"context.(length|size|window)|max_model_len|max_new_tokens"
_TOO_MANY = rf"{_TOO_LONG}|max.(completion.|output.)?tokens|too (large|long|many tokens)"
"""How a server refuses the limit that we chose for a job that sets none."""
_LEAST_LIMIT = 64
_FIXES = {
    r"^401:": "Set OPENAI_API_KEY to a key that it accepts.",
    r"^402:|quota|credit|balance": "Add credit to the account, and run the job again.",
    ABOUT_LOGPROBS: "Lower logits.top_k; 0 asks for none.",
    r"^403:": "Set OPENAI_API_KEY to a key that may use this model.",
    r"^404:": "Check model, and engine.args.base_url, which usually ends in /v1.",
    r"tool.(choice|call)|\btools\b": (
        "For sampling.tools, start it with a parser of tool calls, or name the model's tokenizer "
        "in engine.args.tokenizer."
    ),
    "temperature": "Change sampling.temperature: a reasoning model takes only 1.",
}
_WAIT_LONGER = "Raise engine.args.timeout, or lower engine.args.concurrency if it queues requests."
_OLLAMA_CUTS = (
    "Ollama samples with the model's own top_k (40 by default), and ignores sampling.logit_bias. "
    "Set top_k in the model's Modelfile."
)


async def start(config: EngineConfig) -> Engine:
    args, model = read_args(config.args), find_model(config)
    client = Client(args)
    return ServerEngine(client, args, str(config.model), model, await client.models())


class ServerEngine:
    cheap_capacity = 0  # a server bills each token

    def __init__(
        self, client: Client, args: ServerArgs, name: str, model: Model, cards: list[dict[str, Any]]
    ) -> None:
        """`cards` are the models that the server lists."""
        # A folder's name was made absolute on its way here.
        named = (c for c in cards if name in (c.get("id"), os.path.abspath(c.get("id", ""))))
        card: dict[str, Any] = next(named, {"id": name})
        owners = {str(c.get("owned_by")) for c in cards}
        vllm = "vllm" in owners if args.server == "auto" else args.server == "vllm"
        names = ", ".join(str(c.get("id")) for c in cards[:10])
        self.capacity = args.concurrency
        self._served = f" It serves: {names}." if cards and card not in cards else ""
        self._dialect = Dialect(args, card["id"], vllm, model.tokenizer is not None)
        self._dialect.tokenizer = model.tokenizer
        self._dialect.llama_cpp = "llamacpp" in owners
        self._dialect.needs_limit = "openai" not in owners  # its rate limits count the limit
        self._adapted: dict[Settings, Dialect] = {}
        """Each run's dialect. What the server refuses one run must not change another's."""
        self._context = args.max_model_len or card.get("max_model_len")
        self._client, self._model, self._slots = client, model, asyncio.Semaphore(self.capacity)
        is_ollama = "library" in owners and "top_k" not in args.extra_body
        self._warnings = [_OLLAMA_CUTS] if is_ollama else []
        self._probing, self._probe_passed_at = asyncio.Lock(), 0.0

    async def prepare(self, settings: Settings) -> EngineFacts:
        self._dialect.check(settings)
        dialect = self._adapted.setdefault(settings, replace(self._dialect, left_out=set()))
        retries, k = min(4, dialect.args.retries), dialect.top_logprobs(settings)
        try:
            reply = await self._probe(settings, retries)
            if k and reply.only_reasoned and "token_logprobs" not in reply.columns():
                reply = await self._probe(settings, retries, _PROBE_TOKENS_TO_REASON)
        except ServerError as error:
            if isinstance(error, RefusalError) and dialect.adapt(error, settings):
                return await self.prepare(settings)
            raise self._fatal(error) from None
        tokens = reply.columns()
        if any((values > 1e-3).any() for name, values in tokens.items() if "logprobs" in name):
            raise InputError(
                "The server returns logits under the name of log-probabilities. Start it without "
                "--logprobs-mode, or set logits.top_k=0."
            )
        scored, warnings = "token_logprobs" in tokens, list(self._warnings)
        given = tokens["top_logprobs"].shape[1] if "top_logprobs" in tokens else 0
        is_masked = scored and dialect.holding_of(settings) != "none"  # so it may list fewer
        if given < settings.top_logits and not is_masked:
            gives = f"only {given} alternatives a token" if scored else "no log-probabilities"
            warnings.append(
                f"logits.top_k is {settings.top_logits}, but the server returns {gives}."
            )
        if not dialect.seed_bits and settings.sampling.seed is not None:
            warnings.append("The server takes no seed, so its samples cannot be drawn again.")
        warnings += dialect.form_warnings(settings, scored)
        return EngineFacts(
            capture="logprobs" if scored else "off",
            token_bytes=bool(k) and not dialect.vllm,
            vocab_size=self._model.vocab_size,
            context=self._context,
            warnings=warnings,
        )

    def release(self, settings: Settings) -> None:
        self._adapted.pop(settings, None)

    async def generate(self, request: Request) -> Sample:
        if request.continues:
            raise RequestError("A server cannot continue a sample.")
        queued, has_called = time.monotonic(), request.history.turns > 0
        async with self._slots:
            try:
                reply = await self._draw(request)
            except (AccountError, BusyError) as error:
                raise self._fatal(error) from None
            except ServerError as error:
                if has_called and isinstance(error, RefusalError) and error.says(_TOO_LONG):
                    return Sample("", "context", 0)
                request.waits_because = "a request failed, and the server is being probed"
                await self._check_server(request.settings)
                raise self._blame_prompt(error) from None
        return reply.finish(request.limit, queued, self._model.tokenizer)

    async def close(self) -> None:
        await self._client.close()

    async def _draw(self, request: Request) -> Reply:
        sampling, context = request.settings.sampling, self._context
        dialect = self._adapted.get(request.settings, self._dialect)
        # With no limit, the chat API and vLLM give the sample whatever room the prompt leaves.
        may_omit = dialect.chat(request.settings.prompt) or dialect.vllm
        limit: int | None = request.limit
        if may_omit and not (sampling.max_tokens or dialect.needs_limit):
            limit = None
        elif context and request.prompt.token_ids is not None:  # the server refuses a long prompt
            held = len(request.prompt.token_ids) + len(request.history.token_ids)
            limit = max(1, min(request.limit, context - held))
        while True:
            try:
                return await self._ask(request, limit, dialect.args.retries)
            except RefusalError as error:
                if limit is None or not error.says(_TOO_LONG if sampling.max_tokens else _TOO_MANY):
                    raise
                if may_omit:
                    limit, dialect.needs_limit = None, False
                elif not sampling.max_tokens and limit > _LEAST_LIMIT:
                    limit = limit * 3 // 4
                else:
                    raise

    async def _ask(self, request: Request, limit: int | None, retries: int) -> Reply:
        dialect = self._adapted.get(request.settings, self._dialect)
        return await self._client.complete(request, *dialect.body(request, limit), retries)

    async def _probe(self, settings: Settings, retries: int, limit: int = _PROBE_TOKENS) -> Reply:
        seed = None if settings.sampling.seed is None else _PROBE_SEED
        return await self._ask(Request(_PROBE, settings, 0, seed), limit, retries)

    async def _check_server(self, settings: Settings) -> None:
        """Probe the server. One probe serves all the requests that failed before it ended."""
        failed = time.monotonic()
        async with self._probing:
            if self._probe_passed_at < failed:
                try:
                    await self._probe(settings, self._dialect.args.retries)
                except ServerError as error:
                    raise self._fatal(error) from None
                self._probe_passed_at = time.monotonic()

    def _blame_prompt(self, error: ServerError) -> RequestError:
        cause = error.masked(self._client.secrets)
        if isinstance(error, RefusalError):
            return RequestError(f"The server refused the request ({cause}).")
        if isinstance(error, SilenceError):
            return RequestError(f"The server is silent on this prompt ({cause}). {_WAIT_LONGER}")
        return RequestError(f"The server keeps failing on this prompt ({cause}).")

    def _fatal(self, error: ServerError) -> ManyvoteError:
        """Return an error that stops the run, since any other worker would meet it too."""
        server, cause = f"The server at {self._client.url}", error.masked(self._client.secrets)
        if isinstance(error, RefusalError):
            fixes = (fix for sign, fix in _FIXES.items() if error.says(sign))
            fix = next(fixes, "Change the setting that it names.")
            return InputError(
                f"{server} refused {self._dialect.model} ({cause}). {fix}{self._served}"
            )
        if isinstance(error, BusyError):
            return ManyvoteError(
                f"{server} lets no request through ({cause}). Run the job again later, or with a "
                "lower engine.args.concurrency."
            )
        return ManyvoteError(
            f"{server} does not answer ({cause}). Check that it is running, and "
            f"engine.args.base_url.{f' {_WAIT_LONGER}' if isinstance(error, SilenceError) else ''}"
        )
