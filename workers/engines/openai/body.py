"""A sample's request, in the API that suits the server and the prompt.

When a server refuses a field, the run gives way if the samples' distribution stays the same. It
renames `max_tokens` to `max_completion_tokens`, leaves out a neutral field, asks for 20, then 5,
then no alternatives, and sends a seed's low 31 bits, then no seed. Of these, a vLLM server
gets only the renaming. `extra_body` cannot remove `max_tokens` from the completions API, whose
default is 16.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ....jobs.answers import closing_marker
from ....jobs.errors import InputError
from ....jobs.prompts.chat_template import template_of
from ....jobs.spec.sections.decoding import SamplingSpec
from ....jobs.spec.sections.inputs import PromptSpec
from ....jobs.store.contents.images import in_parts, marked
from ..decoding.answer_hold import think_openings
from ..form import reply_grammar
from ..protocol import Request, Settings
from .arguments import ServerArgs
from .errors import RefusalError

_VLLM_ONLY = ("top_k", "min_p", "repetition_penalty", "min_tokens", "stop_token_ids")
_LLAMA_CPP = {"top_k": "top_k", "min_p": "min_p", "repetition_penalty": "repeat_penalty"}
_WHEN_SET = {"stop", "logit_bias", "presence_penalty", "frequency_penalty"}
_NEUTRAL = {"top_p": 1, "temperature": 1, "stream_options": {"include_usage": True}}
"""At these values, a field can be left out and the samples are the same."""
_SEED_STRIDE = 0x9E3779B1
_USUAL_CAPS = (20, 5, 0)  # on alternatives: OpenAI's, TGI's, and a reasoning model's
_ABOUT_FORMS = r"response.format|schema|structur|grammar"
Holding = Literal["grammar", "strict schema", "schema", "none"]
_NEXT_BEST: dict[Holding, Holding] = {
    "grammar": "strict schema",
    "strict schema": "schema",
    "schema": "none",
}
ABOUT_LOGPROBS = r"logprob|top_n_tokens"


@dataclass(slots=True)
class Dialect:
    args: ServerArgs
    model: str
    vllm: bool
    tokenized: bool
    """Whether prompts come rendered and tokenized."""
    llama_cpp: bool = False
    needs_limit: bool = True
    """False where a request with no limit gets the model's own, and ours would be in the way."""
    limit_key: str = "max_tokens"
    seed_bits: int = 63
    sends_stop: bool = True
    most_logprobs: int | None = None
    tokenizer: Any = None
    holding: Holding = "grammar"
    """The strictest way to hold a reply to its form that the server has not refused."""
    left_out: set[str] = field(default_factory=set)

    def top_logprobs(self, settings: Settings) -> int:
        k = settings.top_logits
        return k if self.most_logprobs is None else min(k, self.most_logprobs)

    def adapt(self, error: RefusalError, settings: Settings) -> bool:
        """Give way to a refusal, unless that would change what the samples are drawn from."""
        sent = _NEUTRAL | {"top_p": settings.sampling.top_p}
        sent |= {"temperature": settings.sampling.temperature}
        spare = [key for key in _NEUTRAL if key not in self.left_out and sent[key] == _NEUTRAL[key]]
        if error.says("max_completion_tokens") and self.limit_key == "max_tokens":
            self.limit_key = "max_completion_tokens"
        elif error.says(_ABOUT_FORMS) and (holding := self.holding_of(settings)) != "none":
            self.holding = _NEXT_BEST[holding]
        elif self.vllm:  # its limits are the user's to set, and its defaults are the model's
            return False
        elif named := next(filter(error.says, spare), None):
            self.left_out.add(named)
        elif error.says(ABOUT_LOGPROBS) and (k := self.top_logprobs(settings)):
            self.most_logprobs = next(cap for cap in _USUAL_CAPS if cap < k)
        elif error.says(r"\bstop\b") and settings.functions and self.sends_stop:
            self.sends_stop = False  # it only guards against fences, which such a model never needs
            return len(settings.sampling.stop) == 1
        elif error.says("seed") and self.seed_bits:
            self.seed_bits = 31 if self.seed_bits > 31 else 0
        else:
            return False
        return True

    def chat(self, spec: PromptSpec) -> bool:
        """Whether to send messages. vLLM gets stored token ids, so that it renders nothing."""
        if self.args.api != "auto":
            return self.args.api == "chat"
        return spec.chat is not False and not (self.vllm and self.tokenized)

    def holding_of(self, settings: Settings) -> Holding:
        """Say how the server holds a reply. Only a grammar leaves room to reason in the reply."""
        if not (form := settings.form) or self._has_own_form:
            return "none"
        if self.holding == "grammar" and self.vllm and self.tokenized:
            return "grammar"
        if form.is_tagged or not (self.vllm or self.chat(settings.prompt)):
            return "none"
        return "strict schema" if self.holding == "grammar" else self.holding

    def form_warnings(self, settings: Settings, has_logprobs: bool) -> Iterator[str]:
        if not (form := settings.form) or self._has_own_form:
            return
        if self.holding_of(settings) == "none":
            may_help = form.is_tagged and self.holding != "none"
            yield (
                f"This server cannot hold samples to {form.key}, so they are only checked "
                "afterwards, and those that do not fit abstain."
                + (" With prompt.style=direct it may." if may_help else "")
            )
        elif has_logprobs:
            yield (
                "A server may work out log-probabilities among only the tokens that the answer's "
                "form allows. The vllm engine stores them raw."
            )

    @property
    def _has_own_form(self) -> bool:
        return bool({"response_format", "structured_outputs"} & self.args.extra_body.keys())

    def _form(self, request: Request) -> dict[str, Any]:
        form, holding = request.settings.form, self.holding_of(request.settings)
        if not form or holding == "none":
            return {}
        if holding == "grammar":
            return {
                "structured_outputs": {
                    "structural_tag": reply_grammar(form, self._thought(request))
                }
            }
        schema = {"name": "answer", "schema": form.as_schema, "strict": holding == "strict schema"}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}

    def _thought(self, request: Request) -> tuple[str, str] | None:
        """Return what the reply would write to open and to close a think block."""
        spec = request.settings.prompt
        if closing := closing_marker(request.prompt.text or "", spec.prefill or "", ""):
            return "", closing
        for opening in think_openings(self.tokenizer, str(template_of(spec, self.tokenizer))):
            return opening, closing_marker("", "", opening) or ""
        return None

    def check(self, settings: Settings) -> None:
        """Refuse vLLM's own fields for other servers, which would ignore them in silence."""
        usual, prompt, chat = SamplingSpec(), settings.prompt, self.chat(settings.prompt)
        own = [
            f"sampling.{key}"
            for key in _VLLM_ONLY
            if getattr(settings.sampling, key) not in (getattr(usual, key), -1)
            if not (self.llama_cpp and key in _LLAMA_CPP)
        ]
        if chat:
            own += [
                f"prompt.{k}" for k in ("prefill", "chat_template_kwargs") if getattr(prompt, k)
            ]
        if own and not self.vllm:
            raise InputError(
                f"{own[0]} is not in the OpenAI API, and this server might ignore it. Drop it, or "
                "send the server's own field in engine.args.extra_body. If it is vLLM behind a "
                "proxy, set engine.args.server=vllm."
            )
        if not chat and not self.tokenized and prompt.chat is not False:
            raise InputError(
                "engine.args.api=completions needs the model's chat template. Set "
                "engine.args.tokenizer, or prompt.chat=false."
            )

    def body(self, request: Request, max_tokens: int | None) -> tuple[str, dict[str, Any]]:
        """Return the path to post to, and what to post."""
        settings, seed = request.settings, request.seed
        if seed is not None:  # a server starts its generator anew for each turn
            seed += request.history.turns * _SEED_STRIDE
        sampling, k = settings.sampling, self.top_logprobs(settings)
        chat = self.chat(settings.prompt) or bool(request.images)
        body: dict[str, Any] = {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            self.limit_key: max_tokens,
            **({"seed": seed % 2**self.seed_bits} if seed is not None and self.seed_bits else {}),
            **sampling.model_dump(mode="json", include=_WHEN_SET, exclude_defaults=True),
            **(self._conversation(request) if chat else self._text(request)),
            **self._form(request),
        }
        if not self.sends_stop:
            body.pop("stop", None)
        if k:  # in a chat, vLLM counts the sampled token as one of the k
            body |= {"logprobs": True, "top_logprobs": k + self.vllm} if chat else {"logprobs": k}
        if self.vllm:  # every one is sent, or the model's generation config would fill it in
            body |= sampling.model_dump(include=set(_VLLM_ONLY)) | {
                "min_tokens": min(sampling.min_tokens, max_tokens or sampling.min_tokens),
                "skip_special_tokens": False,
                "spaces_between_special_tokens": False,
                "return_token_ids": True,
                "return_tokens_as_token_ids": True,
            }
        if self.llama_cpp:  # it has cuts of its own for those that are not sent
            body |= {theirs: getattr(sampling, key) for key, theirs in _LLAMA_CPP.items()}
        body |= {key: None for key in self.left_out if body[key] == _NEUTRAL[key]}
        kept = () if chat else ("max_tokens",)  # left out, it would be 16
        body = {
            k: v for k, v in (body | self.args.extra_body).items() if v is not None or k in kept
        }
        return "chat/completions" if chat else "completions", body

    def _text(self, request: Request) -> dict[str, Any]:
        prompt, history = request.prompt, request.history
        if self.vllm and prompt.token_ids is not None and (history.token_ids or not history.text):
            return {"prompt": [*map(int, prompt.token_ids), *history.token_ids]}
        return {"prompt": (prompt.text or "") + history.text}

    def _conversation(self, request: Request) -> dict[str, Any]:
        prompt, spec = request.prompt, request.settings.prompt
        messages: list[dict[str, Any]] = list(
            prompt.messages or [{"role": "user", "content": prompt.text or ""}]
        )
        if urls := {image.name: image.data_url for image in request.images}:
            messages = [_with_images(message, urls) for message in messages]
        fields: dict[str, Any] = {"messages": messages}
        if functions := request.settings.functions:
            fields["tools"] = list(functions)
        if later := list(request.history.messages):
            if spec.prefill and messages[-1]["role"] == "assistant":
                whole = messages.pop()["content"] + (later[0]["content"] or "")
                later[0] = later[0] | {"content": whole}
            messages += later
        elif prefill := spec.prefill:
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": prefill})
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        if switches := spec.chat_template_kwargs:
            fields["chat_template_kwargs"] = switches
        return fields


def _with_images(message: dict[str, Any], urls: dict[str, str]) -> dict[str, Any]:
    def image_part(name: str) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": urls[name]}}

    return in_parts(message, urls, image_part) if marked([message["content"]], urls) else message
