"""What a job's model is, learnt from its config and tokenizer. No weights are loaded."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, ManyvoteError
from ..spec import Job
from ..spec.loading import apply_overrides
from ..spec.sections.engine import TRAITS
from .adapter import Adapter
from .config import can_generate, context_of, override, read_config, vllm_contexts
from .engine_config import EngineConfig
from .files import MISTRAL_CONFIG, NoRouteError, is_folder, locate, read_json, revision_of
from .splitting import Shape, check_split
from .tokenizer import ChatFormat, complete_chat_template, load_tokenizer
from .weights import check_weights

log = logging.getLogger(__name__)

_MODEL_DEFAULTS = {
    **{key: key for key in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")},
    **{key: key for key in ("presence_penalty", "frequency_penalty")},
    "max_new_tokens": "max_tokens",
}


@dataclass(frozen=True, slots=True)
class Model:
    """A model's description. It is empty for recorded samples, and for a server's unknown model."""

    revision: str | None = None
    lora_revision: str | None = None
    tokenizer: Any = None
    context: int | None = None
    """The most tokens that a prompt and its sample may have together."""
    longer_context: int | None = None
    """The longer context that vLLM gives a LongRoPE model only when asked to."""
    vocab_size: int | None = None
    eos_token_ids: frozenset[int] = frozenset()
    """Every EOS that the config, the generation config or the tokenizer declares."""
    generation_config: dict[str, Any] = field(default_factory=dict)
    chat_format: ChatFormat | None = None
    shape: Shape = field(default_factory=Shape)
    processor: Any = None
    """The processor of a vision model that we load. It is set if the questions have images."""

    def tokenizer_files(self) -> dict[str, bytes]:
        """Return what decodes a run's token ids.

        The `tokenizers` library loads `tokenizer.json` alone.
        """
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return {}
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": self.tokenizer.chat_template,
            **self.tokenizer.special_tokens_map,
        }
        return {
            "tokenizer.json": backend.to_str().encode(),
            "tokenizer_config.json": json.dumps(config, indent=2).encode(),
        }


def keep_torch_out(*jobs: Job) -> None:
    """Import Transformers without torch, which takes two thirds of the time of `resolve_model`.

    This process can then load no model, so only the command line, which owns it, may call this.
    """
    if "torch" in sys.modules or "transformers" in sys.modules:
        return
    # Recorded samples need no Transformers at all, and a user's function may need torch.
    if any(job.is_recorded or job.functions for job in jobs):
        return
    quiet = "TRANSFORMERS_NO_ADVISORY_WARNINGS"  # it would announce that torch is missing
    os.environ.setdefault(quiet, "1")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        from transformers import AutoTokenizer  # noqa: F401
    finally:
        del sys.modules["torch"]


def resolve_model(job: Job) -> Model:
    """Find the model, and refuse one that cannot run the job."""
    model = find_model(engine := EngineConfig.of(job), plain_text=job.prompt.chat is False)
    if engine.name == "vllm":
        check_split(engine, model.shape)
    if adapter := Adapter.of(job):
        model = replace(model, lora_revision=adapter.checked_revision())
        # Weights from the hub are only on the workers.
        if job.model and is_folder(job.model) and is_folder(adapter.name):
            adapter.check_fits(locate(adapter.name, None, "lora"), locate(job.model, None, "model"))
    if model.vocab_size:
        _check_token_ids(job, model.vocab_size)
    return model


def with_model_defaults(job: Job, model: Model, stored: Job | None = None) -> tuple[Job, list[str]]:
    """Spell out what `sampling.defaults=model` takes from the model, and return a note of it.

    `stored` is the job that this one resumes.
    """
    sampling, config = job.sampling, model.generation_config
    if sampling.defaults != "model" or job.is_recorded:
        return job, []
    if model.tokenizer is None:
        raise InputError(
            "sampling.defaults=model needs the model's generation_config.json. Set "
            "engine.args.tokenizer to its hub name or folder, or give the settings yourself."
        )
    draws = () if sampling.use_beam_search else ("temperature", "top_p", "top_k", "min_p")
    taken = [
        f"sampling.{key}={config[theirs]}"
        for theirs, key in _MODEL_DEFAULTS.items()
        if config.get(theirs) is not None and key not in sampling.model_fields_set
        if key in draws or key.endswith(("penalty", "tokens"))
    ]
    note = f"From the model's generation_config: {' '.join(taken) or 'nothing that the job lacks'}."
    is_given = "temperature" in sampling.model_fields_set or config.get("temperature") is not None
    if draws and not is_given:
        if stored and stored.sampling.defaults == "model":
            temperature, why = stored.sampling.temperature, "the run began with"
        else:
            temperature, why = 1.0, "Transformers and vLLM then take"
        taken.append(f"sampling.temperature={temperature}")
        note += f" It names no temperature, and {why} {taken[-1]}."
    try:
        return apply_overrides(job, taken), [note]
    except InputError as error:
        raise InputError(f"{error} {note}") from None


def with_long_context(job: Job, model: Model, stored: Job | None) -> tuple[Job, Model, list[str]]:
    """Give a LongRoPE model its whole context, if the samples may need it.

    Return the job, the model and a note. The longer context changes the logits at every position,
    so a stored run stays as it began.
    """
    if not (model.context and model.longer_context):
        return job, model, []
    if stored:
        is_wanted = stored.engine.args.get("max_model_len") == model.longer_context
    else:
        is_wanted = 2 * job.sampling.limit > model.context  # half is left for the prompt
    if not is_wanted:
        return job, model, []
    setting = f"engine.args.max_model_len={model.longer_context}"
    note = (
        f"Set {setting}, since samples may outgrow the {model.context:,} tokens that vLLM gives "
        "this model by default. That turns LongRoPE's long factors on at every position; "
        f"engine.args.max_model_len={model.context} keeps the short ones."
    )
    longer = replace(model, context=model.longer_context, longer_context=None)
    return apply_overrides(job, [setting]), longer, [note]


def _check_token_ids(job: Job, vocab_size: int) -> None:
    if job.logits.top_k > vocab_size:
        raise InputError(
            f"logits.top_k={job.logits.top_k} is more than the model's {vocab_size} tokens. "
            "Lower it."
        )
    for key in ("stop_token_ids", "logit_bias"):
        if outside := [i for i in getattr(job.sampling, key) if i >= vocab_size]:
            raise InputError(
                f"sampling.{key} has token id {outside[0]}, and the model's ids end at "
                f"{vocab_size - 1}. Use ids of this model's tokenizer."
            )


def find_model(engine: EngineConfig, plain_text: bool = False) -> Model:
    traits = TRAITS[engine.name]
    if traits.recorded or engine.model is None:
        return Model()
    if traits.loads_weights:
        return _describe(engine, engine.model, "model", traits.needs_model_class)
    if named := engine.args.get("tokenizer"):
        return _describe(engine, str(named), "engine.args.tokenizer", needs_class=False)
    if not is_folder(engine.model) and engine.model.count("/") != 1:
        return Model()
    # A server may give its model any name, so the model may not be found. If it is not, or its chat
    # format is unknown, the server makes the prompts.
    try:
        model = _describe(engine, engine.model, "model", needs_class=True)
    except InputError:
        return Model()
    except ManyvoteError as error:  # going on would make the prompts depend on the hub's health
        if isinstance(error, NoRouteError) and not engine.revision:
            log.warning("The hub cannot be reached, so the server will make the prompts.")
            return Model()
        raise ManyvoteError(f"{error} To do without the hub, set HF_HUB_OFFLINE=1.") from None
    return model if plain_text or model.chat_format != "code" else Model()


def find_config(engine: EngineConfig) -> Any:
    """Return Transformers' config of the model that the transformers engine will load."""
    assert engine.model
    folder = locate(engine.model, engine.revision, "model")
    return _config(engine, engine.model, folder, "model", needs_class=True)


def _describe(engine: EngineConfig, name: str, key: str, needs_class: bool) -> Model:
    folder = locate(name, engine.revision, key)
    config = _config(engine, name, folder, key, needs_class)
    if TRAITS[engine.name].loads_weights and is_folder(name):
        check_weights(name, folder, key)
    tokenizer, chat_format = _tokenizer(engine, name, folder, key, config)
    text_config = config.get_text_config()
    context = longest = context_of(text_config)
    if engine.name == "vllm":
        context, longest = vllm_contexts(text_config)
    if isinstance(asked := engine.args.get("max_model_len"), int) and asked > 0:
        context = longest = asked
    generation_config = read_json(folder / "generation_config.json")
    declared = [
        getattr(config, "eos_token_id", None),
        getattr(text_config, "eos_token_id", None),
        generation_config.get("eos_token_id"),
        tokenizer.eos_token_id,
    ]
    eos = {i for ids in declared for i in (ids if isinstance(ids, list) else [ids])}
    vocab_size = getattr(text_config, "vocab_size", None) or len(tokenizer)
    return Model(
        revision=revision_of(name, folder, engine.revision),
        tokenizer=tokenizer,
        context=context,
        longer_context=longest if longest != context else None,
        vocab_size=vocab_size,
        eos_token_ids=frozenset(i for i in eos if i is not None and 0 <= i < vocab_size),
        generation_config=generation_config,
        chat_format=chat_format,
        shape=Shape.of(text_config),
    )


def _config(engine: EngineConfig, name: str, folder: Path, key: str, needs_class: bool) -> Any:
    if not (folder / "config.json").is_file():
        if (folder / "adapter_config.json").is_file():
            raise InputError(
                f"{key}={name} is an adapter. Set model to its base model, and lora={name}."
            )
        if not (folder / MISTRAL_CONFIG).is_file():
            raise InputError(
                f"{key}={name} has no config.json, so it is not a Transformers model. "
                "Give a hub model, or a folder that save_pretrained wrote."
            )
        if needs_class:
            raise InputError(
                f"{key}={name} has {MISTRAL_CONFIG} and no config.json. Only vLLM loads Mistral's "
                "own format: set engine.name=vllm, or give a copy in Transformers' format."
            )
    with _explained(name, key):
        config = read_config(folder, bool(engine.args.get("trust_remote_code")), needs_class)
        if isinstance(overrides := engine.args.get("hf_overrides"), dict):
            override(config, overrides)
        if not can_generate(config, needs_class):
            what = ", ".join(config.architectures or [config.model_type])
            other = ", or try engine.name=vllm" if can_generate(config, False) else ""
            raise InputError(
                f"{key}={name} is not a causal language model (it is {what}), so it cannot write "
                f"samples. Choose a text-generation model{other}."
            )
    config._name_or_path = name  # Transformers mends some tokenizers by their hub name
    return config


def _tokenizer(
    engine: EngineConfig, name: str, folder: Path, key: str, config: Any
) -> tuple[Any, ChatFormat]:
    readable = ("tokenizer.json", "tokenizer.model", "tekken.json")
    if any(folder.glob("tokenizer.model.v*")) and not any((folder / f).exists() for f in readable):
        raise InputError(
            f"{key}={name} has only Mistral's SentencePiece tokenizer, which is not supported. "
            "Give a copy of the model that has a tokenizer.json."
        )
    with _explained(name, key):
        tokenizer = load_tokenizer(folder, config, bool(engine.args.get("trust_remote_code")))
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what it builds from no files
            raise InputError(f"{key}={name} has no tokenizer. Save the tokenizer into that folder.")
        return tokenizer, complete_chat_template(tokenizer, name, folder, config)


@contextmanager
def _explained(name: str, key: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Transformers raises every kind, bare Exception too
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{key}={name} runs code of its own. If you trust it, add "
                "engine.args.trust_remote_code=true."
            ) from None
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"The config or the tokenizer of {key}={name} cannot be read ({cause}). "
            "Check its files, or upgrade transformers if the model is new."
        ) from None
