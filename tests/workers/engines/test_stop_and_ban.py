from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

from manyvote.jobs.model.finding import Model
from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec.sections.decoding import SamplingSpec
from manyvote.workers.engines.decoding.partial_sample import PartialSample
from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
from manyvote.workers.engines.protocol import Request, Settings
from tests.workers.engines.truth import tokenizer as byte_level

pytestmark = pytest.mark.model


@cache
def sentencepiece():
    """As Llama 2's: a space starts a text, and is dropped again; rare characters are bytes."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "ab"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("a", "b")], byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def texts(most):
    return st.text("ab \n답。🙂", min_size=1, max_size=most)


@pytest.mark.parametrize("tokenizer", [byte_level, sentencepiece])
@given(text=texts(40), stops=st.lists(texts(3), min_size=1, max_size=3))
def test_a_sample_ends_where_a_search_of_the_whole_text_says(tokenizer, text, stops):
    ids = tokenizer().encode(text, add_special_tokens=False)
    sampling = SamplingSpec(stop=stops, max_tokens=len(ids))
    partial = PartialSample(
        Request(Prompt(0, "q", [5]), Settings(sampling), 0, 0),
        StopsAndBans(sampling, Model(tokenizer=tokenizer()), None),
    )
    while not partial.ended_by:
        partial.add(ids[len(partial.token_ids)], 1.0)
    sample = partial.finish()
    found = [(text.find(s) + len(s), text.find(s), s) for s in stops if s in text]
    _, start, stop = min(found, default=(0, len(text), None))
    assert (sample.text, sample.stop_reason) == (text[:start], stop)
