"""The faster way to token ids gives what the tokenizer gives for each prompt alone."""

import hashlib
import json
import random

import pytest

from manyvote.jobs.prompts.tokenizing import PromptTokenizer
from tests.jobs.prompts.test_prompts import byte_tokenizer

PIECES = [" ", "  ", "\n", "\n\n", "a", " word", "é", "1234", "'s", "<", "|>", "\u00a0", "数"]


def metaspace_tokenizer():
    """Llama 2's kind, which puts a space before a text, and takes those beside a special token."""
    from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = ["<unk>", "▁", *sorted({*"".join(PIECES)})]
    core = Tokenizer(models.BPE({c: i for i, c in enumerate(letters)}, [], unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    marks = [AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True), "<s>", "<s>a"]
    core.add_special_tokens(marks)
    core.enable_truncation(3)
    return PreTrainedTokenizerFast(tokenizer_object=core)


def hub_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize(
    "make",
    [byte_tokenizer, metaspace_tokenizer, pytest.param(hub_tokenizer, marks=pytest.mark.model)],
)
def test_prompts_with_a_shared_head_have_their_own_ids(make):
    tokenizer, rng = make(), random.Random(0)
    marks = [token.content for token in tokenizer.added_tokens_decoder.values()][:5]
    tokenize = PromptTokenizer(tokenizer, is_chat=True)

    def text():
        return "".join(rng.choices([*PIECES, *marks], k=rng.randint(0, 6)))

    for _ in range(2000):
        head = text()
        texts = [head + text() for _ in range(rng.randint(1, 4))]
        assert tokenize(texts) == tokenizer(texts, add_special_tokens=False)["input_ids"], texts


def test_a_prompts_hash_keeps_its_recipe_over_many_batches(desk):
    tokenizer = byte_tokenizer()
    questions = [{"question": f"What is {number}?"} for number in range(1500)]
    rows = desk.rows(desk.save("q.jsonl", questions), tokenizer=tokenizer)
    assert [row["question"] for row in rows] == [each["question"] for each in questions]
    for row in rows:
        ids = tokenizer(row["prompt"], add_special_tokens=False)["input_ids"]
        assert row["prompt_token_ids"] == ids
        assert row["prompt_hash"] == hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:32]
