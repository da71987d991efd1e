"""Prompts as token ids: exactly what the model's tokenizer gives for each, with less work."""

import os
from functools import lru_cache
from typing import Any


class PromptTokenizer:
    def __init__(self, tokenizer: Any, is_chat: bool) -> None:
        """A chat template writes its own special tokens, so none is added to a chat."""
        from transformers import PreTrainedTokenizerFast

        self._tokenizer, self._is_chat = tokenizer, is_chat
        methods = ("__call__", "_encode_plus")
        self._is_usual = all(
            getattr(type(tokenizer), name, None) is getattr(PreTrainedTokenizerFast, name)
            for name in methods
        )
        marks = tokenizer.added_tokens_decoder.values() if self._is_usual and is_chat else ()
        self._marks = [
            t.content for t in marks if t.special and not (t.single_word or t.normalized)
        ]
        self._encode_head = lru_cache(1)(self._encode_one)

    def __call__(self, texts: list[str]) -> list[list[int]]:
        # This also turns off any truncation or padding that the tokenizer's file asks for.
        first = self._encode_one(texts[0])
        if not self._is_usual:
            encoded = [first, *map(self._encode_one, texts[1:])]
        else:
            cut = self._shared_head(texts, first)
            head = self._encode_head(texts[0][:cut]) if cut else []
            rests = self._tokenizer.backend_tokenizer.encode_batch_fast(
                [text[cut:] for text in texts], add_special_tokens=not self._is_chat
            )
            encoded = [head + rest.ids for rest in rests]
        if not self._is_chat:
            for text, ids in zip(texts, encoded, strict=True):
                self._drop_needless_marks(text, ids)
        return encoded

    def _encode_one(self, text: str) -> list[int]:
        # `verbose` would warn of long prompts, which become error rows later.
        encoded = self._tokenizer(text, add_special_tokens=not self._is_chat, verbose=False)
        return list(encoded["input_ids"])

    def _shared_head(self, texts: list[str], first: list[int]) -> int:
        """Return the length of a beginning, such as a system message, that is encoded only once.

        It ends where a special token begins in every text, since a tokenizer splits there first.
        """
        shared = os.path.commonprefix(texts)  # noqa: RUF071 - these are no paths
        cut = max([0, *map(shared.rfind, self._marks)])
        head, rest = texts[0][:cut], texts[0][cut:]
        return cut if cut and self._encode_head(head) + self._encode_one(rest) == first else 0

    def _drop_needless_marks(self, text: str, ids: list[int]) -> None:
        tokenizer = self._tokenizer
        if ids[:2] == [tokenizer.bos_token_id] * 2:  # the template spelled it out too
            del ids[0]
        if ids[-1:] == [tokenizer.eos_token_id] and not text.endswith(tokenizer.eos_token):
            del ids[-1]
