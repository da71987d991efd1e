"""Finding an answer's tokens, against the offsets that the tokenizer itself reports."""

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from manyvote.jobs.store.contents.tokenizer import TokenBytes
from tests.jobs.results.runs import BYTES

TEXT = "We get 12, so 答えは 12 です<|think|> and the answer is 12 apples"
CORPUS = ["We get 12 apples, so the answer is 12", "and the answer is です"]


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def sentence_piece():
    words = ["<unk>", "▁We", "▁get", "▁", "1", "2", "▁so", "▁the", "▁answer", "▁is", "です"]
    pieces = [(word, -1.0) for word in [*words, *(f"<0x{byte:02X}>" for byte in range(256))]]
    tokenizer = Tokenizer(models.Unigram(pieces, 0, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    return tokenizer


@pytest.mark.parametrize("make", [byte_level, sentence_piece])
@pytest.mark.parametrize("start", [TEXT.index("12"), TEXT.index("12 で"), TEXT.rindex("12")])
def test_the_tokens_of_the_very_occurrence_are_found(make, start):
    tokenizer = make()
    tokenizer.add_special_tokens(["<|think|>"])
    encoded = tokenizer.encode(TEXT + " STOP")
    touching = [i for i, (a, b) in enumerate(encoded.offsets) if a < start + 2 and b > start]

    spelling = TokenBytes(tokenizer.to_str().encode())
    found = spelling.covering(np.array(encoded.ids), TEXT, (start, start + 2))
    assert found == slice(touching[0], touching[-1] + 1)
    assert b"".join(spelling.pieces(encoded.ids)).decode().strip() == TEXT + " STOP"


def test_broken_characters_and_unknown_ids_do_not_shift_the_answer():
    ids = [*BYTES.encode("한").ids[:1] * 3, 9999, *BYTES.encode(" 7 8 9").ids]
    text = BYTES.decode(ids)
    spelling = TokenBytes(BYTES.to_str().encode())

    assert spelling.covering(np.array(ids), text, (text.index("7"), text.index("7") + 1)) == slice(
        5, 6
    )
    assert spelling.covering(np.array(ids), "other words", (0, 5)) is None
