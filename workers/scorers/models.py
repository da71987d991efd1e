"""Reward models and sentence embeddings, on a GPU if the worker has one."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import logging

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.model.config import context_of
from ...jobs.model.files import fetch_files, fetch_weights, read_json
from ...jobs.scoring.reward import RewardScorer, auto_class_of, chat_of, reward_of
from ...jobs.scoring.scorer import Inputs
from ...jobs.scoring.similarity import EmbeddingScorer
from ...jobs.store.contents.scores import Score

Pooling = Callable[[torch.Tensor], torch.Tensor]

_BATCH_TOKENS = 16_384
_POOLINGS: dict[str, Pooling] = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.amax(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def _batches(lengths: list[int], tokens: int) -> Iterator[list[int]]:
    """Group the places of texts of like length, in batches of at most `tokens` or of one text."""
    waiting = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    while waiting:
        size = max(tokens // max(lengths[waiting[0]], 1), 1)
        yield waiting[:size]
        waiting = waiting[size:]


@contextmanager
def _loading(key: str, model: str) -> Iterator[str]:
    """Yield the device that a model is loaded on."""
    logging.disable_progress_bar()
    try:
        yield "cuda" if torch.cuda.is_available() else "cpu"
    except ManyvoteError:
        raise
    except Exception as error:  # Transformers raises every kind
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{key}={model} cannot be loaded ({cause}). Check its files.") from None


class RewardModel:
    def __init__(self, scorer: RewardScorer) -> None:
        spec, key = scorer.spec, f"{scorer.title}.reward_model"
        trust = {"trust_remote_code": spec.trust_remote_code}
        with _loading(key, spec.model) as device:
            folder = fetch_weights(spec.model, spec.revision, key)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, **trust)
            is_plain = auto_class_of(read_json(folder / "config.json")) == "AutoModel"
            loader = AutoModel if is_plain else AutoModelForSequenceClassification
            model, report = loader.from_pretrained(
                folder,
                dtype="float32" if device == "cpu" else "auto",
                output_loading_info=True,
                **trust,
            )
            self._model, self._spec = model.to(device).eval(), spec
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{key}={spec.model} lacks the weights {missing[0]}, so its scores would be "
                "random. Give a whole checkpoint of a sequence classifier."
            )
        if spec.system and not self._tokenizer.chat_template:
            raise InputError(f"{key}={spec.model} has no chat template. Drop {key}.system.")
        config = model.config.get_text_config()
        limits = (spec.max_tokens, context_of(config), self._tokenizer.model_max_length)
        self._longest = min(filter(None, limits))
        # A decoder finds a row's last token by its own padding token, so no other will do.
        self._padding = config.pad_token_id

    def score(self, batch: Sequence[Inputs]) -> list[Score]:
        encoded = [self._encode(inputs) for inputs in batch]
        lengths = [len(tokens["input_ids"]) for tokens, _ in encoded]
        scores = {}
        for places in _batches(lengths, 0 if self._padding is None else _BATCH_TOKENS):
            rows = self._logits([encoded[place][0] for place in places], lengths[places[0]])
            for place, logits in zip(places, rows, strict=True):
                value, is_cut = reward_of(logits, self._spec.label), encoded[place][1]
                scores[place] = (
                    Score(value, status="cut" if is_cut else "scored")
                    if math.isfinite(value)
                    else Score(output=f"its output was {value}", status="failed")
                )
        return [scores[place] for place in range(len(batch))]

    def _encode(self, inputs: Inputs) -> tuple[dict[str, list[int]], bool]:
        """Return a text's tokens, and whether it was cut.

        A chat loses its start, as its end is scored.
        """
        tokenizer, question, reply = self._tokenizer, inputs["question"], inputs["reply"]
        if tokenizer.chat_template:
            text = tokenizer.apply_chat_template(chat_of(self._spec, inputs), tokenize=False)
            whole = tokenizer(text, add_special_tokens=False, verbose=False)
            kept = {name: values[-self._longest :] for name, values in whole.items()}
        else:
            whole = tokenizer(question, reply, verbose=False)
            kept = dict(tokenizer(question, reply, truncation=True, max_length=self._longest))
        return kept, len(whole["input_ids"]) > self._longest

    @torch.inference_mode()
    def _logits(self, rows: list[dict[str, list[int]]], length: int) -> Any:
        def padded(name: str) -> torch.Tensor:
            filler = [self._padding if name == "input_ids" else 0]
            values = [row[name] + filler * (length - len(row[name])) for row in rows]
            return torch.tensor(values, device=self._model.device)

        logits = self._model(**{name: padded(name) for name in rows[0]}).logits
        return logits.reshape(len(rows), -1).float().tolist()  # some models give a scalar per text


class EmbeddingModel:
    """A sentence embedding model, read from the Sentence Transformers layout without that library.

    The library installs scikit-learn. Transformers then imports it in every engine, which adds
    seconds to each start.
    """

    def __init__(self, scorer: EmbeddingScorer) -> None:
        name, key = scorer.model, "vote.embedding_model"
        with _loading(key, name) as device:
            folder = fetch_weights(name, scorer.revision, key)
            fetch_files(name, folder, ["modules.json", "*Pooling/config.json"], key)
            self._pooling, pools_prompt = _pooling_of(folder)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right")
            dtype = "float32" if device == "cpu" else "auto"
            self._model = AutoModel.from_pretrained(folder, dtype=dtype).to(device).eval()
        settings = read_json(folder / "sentence_bert_config.json")
        self._lowers = settings.get("do_lower_case", False)
        limits = (context_of(self._model.config), self._tokenizer.model_max_length)
        self._longest = settings.get("max_seq_length") or min(filter(None, limits))
        self._prompt, self._first_pooled = scorer.prompt, 0
        if self._prompt and not pools_prompt:
            ids = self._tokenizer(self._text(""))["input_ids"]
            self._first_pooled = len(ids) - (ids[-1] in self._tokenizer.all_special_ids)

    def _text(self, reply: str) -> str:
        text = self._prompt + reply
        return text.lower() if self._lowers else text

    @torch.inference_mode()
    def score(self, batch: Sequence[Inputs]) -> list[Score]:
        replies = [self._text(row["reply"]) for row in batch]
        lengths = [len(ids) for ids in self._tokenizer(replies, verbose=False)["input_ids"]]
        scores = {}
        for places in _batches([min(length, self._longest) for length in lengths], _BATCH_TOKENS):
            tokens = self._tokenizer(
                [replies[place] for place in places],
                padding=True,
                truncation=True,
                max_length=self._longest,
                return_tensors="pt",
            ).to(self._model.device)
            states = self._model(**tokens).last_hidden_state.float()
            for place, state in zip(places, states, strict=True):
                vector = torch.nn.functional.normalize(
                    self._pooling(state[self._first_pooled : lengths[place]]), dim=0
                )
                is_cut = lengths[place] > self._longest
                scores[place] = Score(vector=vector.tolist(), status="cut" if is_cut else "scored")
        return [scores[place] for place in range(len(batch))]


def _pooling_of(folder: Path) -> tuple[Pooling, bool]:
    """Return the model's pooling, and whether that takes in the tokens of its prompt."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.is_file() else []
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    config = read_json(folder / paths["Pooling"] / "config.json") if "Pooling" in paths else {}
    flags = (flag.split("_")[2] for flag, on in config.items() if "mode_" in flag and on)
    mode = str(config.get("pooling_mode") or "+".join(flags) or "mean")
    if unknown := {*paths, mode} - {"Transformer", "Pooling", "Normalize", *_POOLINGS}:
        raise InputError(
            f"vote.embedding_model has a {min(unknown)} layer, which manyvote cannot run. Give a "
            f"model that is a transformer with one pooling: {', '.join(_POOLINGS)}."
        )
    return _POOLINGS[mode], config.get("include_prompt", True)
