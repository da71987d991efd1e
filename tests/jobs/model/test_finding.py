import ast
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.config import PlainConfig, can_generate
from manyvote.jobs.model.finding import resolve_model, with_long_context, with_model_defaults
from manyvote.jobs.spec import Job
from tests.jobs.model.test_files import Hub
from tests.models import HUB_MODEL, tiny_llama

pytestmark = pytest.mark.model


def resolve(model, **sections):
    return resolve_model(
        Job.model_validate({"model": str(model), "data": {"source": "s"}, **sections})
    )


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny_llama(), tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_hub_model_is_pinned_to_a_commit_and_its_tokenizer_can_be_stored():
    model = resolve(HUB_MODEL)
    assert (len(model.revision), model.context, model.vocab_size) == (40, 1024, 50257)
    assert resolve(HUB_MODEL, revision=model.revision).revision == model.revision
    stored = Tokenizer.from_str(model.tokenizer_files()["tokenizer.json"].decode())
    assert stored.decode(model.tokenizer.encode("답은 42")) == "답은 42"


def test_every_declared_eos_counts(folder):
    edit(folder / "config.json", eos_token_id=7)
    edit(folder / "generation_config.json", eos_token_id=[8, 9])
    assert resolve(folder).eos_token_ids == {2, 7, 8, 9}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
        {"model_type": "bert"},
        {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]},
        {"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]},
        {"model_type": "vit"},
        {"model_type": "qwen3", "architectures": ["Qwen3Model"]},
        {"model_type": "new", "architectures": ["NewForRewardModel"]},
    ],
    ids=str,
)
def test_a_model_that_cannot_write_is_refused(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="not a causal language model"):
        resolve(folder, engine={"name": "vllm"})


@pytest.mark.vllm
def test_no_architecture_that_vllm_generates_with_is_refused():
    registry = Path(sys.prefix, "vllm-official/vllm/model_executor/models/registry.py")
    names = [
        key.value
        for node in ast.parse(registry.read_bytes()).body
        if isinstance(node, ast.Assign)
        if ast.unparse(node.targets[0]) in ("_TEXT_GENERATION_MODELS", "_MULTIMODAL_MODELS")
        for key in node.value.keys
    ]
    refused = [n for n in names if not can_generate(PlainConfig({"architectures": [n]}), False)]
    assert len(names) > 200 and not refused


def test_a_model_that_transformers_does_not_know_is_left_to_vllm(folder):
    yarn = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 500}
    text = {"vocab_size": 50_000, "max_position_embeddings": 500, "eos_token_id": [7, 8]}
    config = {"model_type": "new", "architectures": ["NewForConditionalGeneration"]}
    config["text_config"] = text | {"rope_scaling": yarn}
    (folder / "config.json").write_text(json.dumps(config))
    edit(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    model = resolve(folder, engine={"name": "vllm"})
    assert (model.context, model.vocab_size, model.eos_token_ids) == (500, 50_000, {2, 7, 8})
    truth = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert model.tokenizer.encode("It is 12") == truth.encode("It is 12").ids
    with pytest.raises(InputError, match="cannot be read"):
        resolve(folder, engine={"name": "transformers"})
    edit(folder / "config.json", model_type="llama", text_config=None)
    with pytest.raises(InputError, match=r"try engine\.name=vllm"):
        resolve(folder, engine={"name": "transformers"})


class FailingHub(Hub):
    def do_GET(self):
        if "org/down" in self.path:
            return self.reply(503, b"")
        return None if "org/cut" in self.path else self.do_HEAD()  # hangs up without a reply


def test_a_servers_model_may_be_unknown_to_the_hub_but_an_outage_is_a_failure(tmp_path):
    code = (
        "from manyvote.jobs.model.finding import *\n"
        "import time; time.sleep = lambda _: None\n"  # between the hub client's retries
        "for name, at in (('org/unknown', None), ('org/cut', None), ('org/cut', 'a' * 40), "
        "('org/down', None)):\n"
        "    job = Job(model=name, revision=at, data={'source': 's'}, engine={'name': 'openai'})\n"
        "    try: print(resolve_model(job) == Model())\n"
        "    except ManyvoteError as error: print(error.exit_status, error)"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        variables |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
        )
        hub.shutdown()
    unknown, no_route, pinned, down = done.stdout.splitlines()
    assert unknown == no_route == "True" and "the server will make the prompts" in done.stderr
    assert pinned.startswith("1 model=org/cut") and down.startswith("1 model=org/down")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: shutil.rmtree(f), "does not exist"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").rename(f / "adapter_config.json"), "is an adapter"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is damaged"),
        (lambda f: [file.unlink() for file in f.glob("*token*")], "tokenizer"),
        (
            lambda f: edit(f / "config.json", model_type="own", auto_map={"AutoConfig": "a.B"}),
            "trust_remote_code=true",
        ),
    ],
)
def test_a_folder_that_is_no_model_says_what_it_lacks(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        resolve(folder)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"sampling": {"stop_token_ids": [49152]}}, "stop_token_ids has token id 49152"),
        ({"sampling": {"logit_bias": {"60000": 1}}}, "logit_bias has token id 60000"),
        ({"logits": {"top_k": 50000}}, "logits.top_k"),
        ({"revision": "v2"}, "no revision"),
        ({"lora": "."}, "not a LoRA adapter"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(sections, message):
    with pytest.raises(InputError, match=message):
        resolve(tiny_llama(), **sections)


def test_the_command_line_resolves_a_model_without_importing_torch():
    code = (
        "import sys; from manyvote.jobs.model.finding import *; keep_torch_out();"
        "model = resolve_model(Job(model=sys.argv[1], data={'source': 's'}));"
        "print(model.tokenizer.encode('a  12'), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tiny_llama()], text=True)
    assert output == f"{resolve(tiny_llama()).tokenizer.encode('a  12')} False\n"


def test_the_models_defaults_fill_only_what_the_job_leaves_out(folder):
    theirs = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "max_new_tokens": 900, "min_p": None}
    (folder / "generation_config.json").write_text(json.dumps(theirs))

    def sampling(**given):
        job = Job(model=str(folder), data={"source": "s"}, sampling=given)
        job, notes = with_model_defaults(job, resolve_model(job))
        return job.sampling.model_dump(include={"temperature", "top_k", "max_tokens"}), notes

    assert sampling() == ({"temperature": 0.7, "top_k": 0, "max_tokens": None}, [])
    found, (note,) = sampling(defaults="model", temperature=0.7)
    assert found == {"temperature": 0.7, "top_k": 20, "max_tokens": 900}
    assert "sampling.top_p=0.95" in note and "temperature" not in note
    with pytest.raises(InputError, match=r"no room to answer.*generation_config"):
        sampling(defaults="model", thinking_budget=900)


def test_a_model_that_names_no_temperature_is_sampled_at_one_unless_its_run_began_otherwise(folder):
    (folder / "generation_config.json").write_text('{"do_sample": true}')
    job = Job(model=str(folder), data={"source": "s"}, sampling={"defaults": "model"})
    model = resolve_model(job)
    new, (note,) = with_model_defaults(job, model)
    assert (new.sampling.temperature, new.sampling.max_tokens) == (1, None)
    assert "sampling.temperature=1.0" in note
    assert with_model_defaults(job, model, stored=job)[0].sampling.temperature == 0.7


def test_a_longrope_model_gets_its_whole_context_when_samples_may_need_it(folder):
    rope = {"rope_type": "longrope", "short_factor": [1], "long_factor": [2]}
    keys = {"max_position_embeddings": 131_072, "original_max_position_embeddings": 4096}
    edit(folder / "config.json", model_type="new", rope_parameters=rope, **keys)

    def resolved(stored=None, **sampling):
        sections = {"data": {"source": "s"}, "engine": {"name": "vllm"}, "sampling": sampling}
        job = Job(model=str(folder), **sections)
        return with_long_context(job, resolve_model(job), stored)

    long, model, (note,) = resolved()
    assert long.engine.args == {"max_model_len": 131_072} and model.context == 131_072
    assert "long factors" in note
    short, model, notes = resolved(max_tokens=2048)
    assert (short.engine.args, model.context, notes) == ({}, 4096, [])
    assert resolved(stored=short)[1].context == 4096
    assert resolved(stored=long)[1].context == 131_072
