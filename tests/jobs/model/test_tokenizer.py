"""Mistral's models get the tokens that mistral_common, their makers' library, gives them."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from tokenizers import Regex, pre_tokenizers

from manyvote.jobs.errors import InputError
from manyvote.jobs.runs.preparing.prepare import prepare_run
from manyvote.jobs.runs.preparing.resolve import resolve_job
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.contents.tokenizer import read_tokenizer
from manyvote.jobs.store.run_folder import RunFolder, read_part
from manyvote.jobs.store.storage.folder import Folder
from tests.jobs.results.runs import Record, publish, says
from tests.models import tiny_llama

pytestmark = [pytest.mark.model, pytest.mark.vllm]  # vLLM brings mistral_common
TOKENS = 2000
QUESTION = "What's  1234+2 in 'The' camelCase?\n\n답 🙂"
TURNS = [("system", "Be brief."), ("user", "1+1?"), ("assistant", "2"), ("user", QUESTION)]
PROMPT = {
    "system": "Be brief.",
    "user": "{question}",
    "examples": [{"user": "1+1?", "assistant": "2"}],
}
OWN_TEMPLATE = "{{ bos_token }}{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A model with the commonest tokens of a real tekken.json, and no other tokenizer file."""
    import mistral_common
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = json.loads(Path(mistral_common.__path__[0], "data/tekken_240718.json").read_bytes())
    tekken["config"] |= {"version": "v7", "default_vocab_size": TOKENS}
    tekken["vocab"] = tekken["vocab"][:TOKENS]
    tekken["special_tokens"] = Tekkenizer.DEPRECATED_SPECIAL_TOKENS
    folder = tmp_path_factory.mktemp("mistral")
    (folder / "tekken.json").write_text(json.dumps(tekken))
    config = {"model_type": "mistral", "vocab_size": TOKENS, "transformers_version": "4.50.0"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").symlink_to(tiny_llama() / "model.safetensors")
    return folder


@pytest.fixture
def folder(small, tmp_path):
    return shutil.copytree(small, tmp_path / "model", symlinks=True)


def theirs(folder):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.from_file(folder / "tekken.json")


def their_chat(folder):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    messages = [{"role": role, "content": text} for role, text in TURNS]
    return theirs(folder).encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens


def resolved(folder, *overrides):
    source = folder.parent / "q.jsonl"
    source.write_text(json.dumps({"question": QUESTION, "answer": "1236"}))
    job = {"model": str(folder), "data": {"source": str(source)}, "prompt": PROMPT}
    return resolve_job(load_job(job | {"engine": {"name": "vllm"}}, overrides))


def prepared(folder, *overrides):
    """A run folder, its manifest, and its one prompt's text and tokens."""
    run = Folder(folder.parent / "run")
    manifest = prepare_run(run, resolved(folder, *overrides))
    [row] = read_part(RunFolder(run, manifest), 0, ["prompt", "prompt_token_ids"]).to_pylist()
    return run, manifest, row["prompt"], row["prompt_token_ids"]


def test_with_no_template_a_chat_is_mistrals_own_and_the_run_can_decode_it(folder):
    run, manifest, text, ids = prepared(folder)
    assert ids == their_chat(folder)
    assert b"".join(read_tokenizer(run).pieces(ids)).decode() == text
    assert "the chat format of its tekken.json" in manifest.warnings[0]
    assert not resolved(folder, "prompt.chat=true").warnings


@pytest.mark.parametrize(
    "file", ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"]
)
def test_a_template_in_the_folder_comes_first(folder, file):
    as_json = json.dumps({"chat_template": OWN_TEMPLATE})
    (folder / file).write_text(as_json if file.endswith("json") else OWN_TEMPLATE)
    _, manifest, text, ids = prepared(folder)
    assert text == "<s>" + "".join(f"[INST]{text}[/INST]" for _, text in TURNS)
    assert ids[:2] == [1, 3] and not manifest.warnings


def test_an_old_tokenizer_json_is_mended_and_needs_no_mistral_common(folder, monkeypatch):
    tokenizer = resolved(folder).model.tokenizer
    wrong = Regex(r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+")
    tokenizer.backend_tokenizer.pre_tokenizer[0] = pre_tokenizers.Split(wrong, "isolated")
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    # Transformers mends no tokenizer that is smaller than Mistral's real ones.
    saved["model"]["vocab"] |= {f"spare{i}": i for i in range(TOKENS, 101_000)}
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    truth = their_chat(folder)

    monkeypatch.setitem(sys.modules, "mistral_common", None)  # as if it were not installed
    text, ids = prepared(folder)[2:]
    assert ids == truth != tokenizer.encode(text, add_special_tokens=False)
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="pip install mistral-common"):
        resolved(folder)


def test_a_base_model_gets_plain_text_with_a_bos(folder):
    folder = folder.rename(folder.with_name("Mistral-Nemo-Base-2407"))
    _, manifest, text, ids = prepared(folder)
    assert ids == theirs(folder).instruct_tokenizer.tokenizer.encode(text, bos=True, eos=False)
    assert "gets plain text" in manifest.warnings[0]


def test_a_run_begun_with_plain_text_is_not_mixed_with_chats(folder):
    run, _, _, ids = prepared(folder, "prompt.chat=false")
    publish(run, [Record(0, "0", 0, None, says(1), {})])
    with pytest.raises(InputError, match=r"plain-text prompts.*prompt\.chat=false"):
        prepared(folder)
    assert prepared(folder, "prompt.chat=false")[3] == ids


def test_mistrals_own_format_is_for_vllm_alone(folder):
    (folder / "config.json").unlink()
    (folder / "model.safetensors").rename(folder / "consolidated.safetensors")
    (folder / "params.json").write_text('{"vocab_size": 2048, "max_position_embeddings": 512}')
    model = resolved(folder).model
    assert (model.context, model.vocab_size, model.eos_token_ids) == (512, 2048, {2})
    assert prepared(folder)[3] == their_chat(folder)
    with pytest.raises(InputError, match=r"engine\.name=vllm"):
        resolved(folder, "engine.name=transformers")
    (folder / "tekken.json").rename(folder / "tokenizer.model.v3")
    with pytest.raises(InputError, match=r"SentencePiece.*tokenizer\.json"):
        resolved(folder)
