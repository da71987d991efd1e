"""What a job is told when its model's chat template is missing, or ignores an argument."""

import json
import shutil

import pytest

from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.errors import InputError
from manyvote.jobs.prompts.questions import question_tables
from manyvote.jobs.runs.preparing.resolve import resolve_job
from manyvote.jobs.spec.loading import apply_overrides, load_job
from manyvote.jobs.store.manifest import Manifest
from tests.jobs.model.test_finding import edit
from tests.models import tiny_llama

pytestmark = pytest.mark.model
THINKS = (
    "{% if enable_thinking is not defined %}{% set enable_thinking = true %}{% endif %}"
    "{% for m in messages %}{%- generation -%}{{ m.content }}{% endgeneration %}{% break %}"
    "{% endfor %}{% set local = 1 %} {{ enable_thinking }}"
)


@pytest.fixture
def folder(tmp_path):
    without = shutil.ignore_patterns("chat_template.jinja")
    return shutil.copytree(tiny_llama(), tmp_path / "model", ignore=without)


@pytest.fixture
def job(folder, desk):
    source = desk.save("q.jsonl", [{"question": "Q?", "answer": "4"}])

    def job(engine="vllm", chat="auto", **arguments):
        prompt = {"user": "{question}", "chat": chat, "chat_template_kwargs": arguments}
        sections = {"data": {"source": str(source)}, "engine": {"name": engine}, "prompt": prompt}
        return load_job({"model": str(folder), **sections})

    return job


def first_prompt(found):
    table = next(question_tables(found.questions, found.job, found.model.tokenizer, 1))
    return table["prompt"][0].as_py()


def test_a_missing_template_is_said_unless_the_job_asks_for_plain_text(job):
    found = resolve_job(job())
    [warning] = found.warnings
    assert "has no chat template" in warning and f"Warning: {warning}" in found.notes
    assert not resolve_job(job(chat=False)).warnings


def test_a_chat_format_that_is_code_is_never_replaced_by_plain_text(job, folder):
    edit(folder / "config.json", architectures=["DeepseekV4ForCausalLM"])
    with pytest.raises(InputError, match="its chat format is Python code"):
        resolve_job(job())
    assert first_prompt(resolve_job(job(chat_template=THINKS))) == "Q? True"
    assert first_prompt(resolve_job(job("openai"))) is None  # the server gets the messages
    assert resolve_job(job("openai", chat=False)).model.tokenizer is not None


@pytest.mark.parametrize(
    ("template", "prompt"),
    [(THINKS, "Q? True"), ("[{{ messages[0].content[0].text }}]", "Q?")],
    ids=["takes text", "drops text"],
)
def test_a_processors_template_is_used_if_it_shows_the_question(job, folder, template, prompt):
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    assert first_prompt(resolve_job(job())) == prompt


def test_a_typo_is_refused_and_another_models_argument_is_a_warning(job, folder):
    (folder / "chat_template.jinja").write_text(THINKS)
    found = resolve_job(job(enable_thinking=False))
    assert (first_prompt(found), found.warnings) == ("Q? False", [])
    typo = job(enable_thinkin=False)
    with pytest.raises(InputError, match=r"enable_thinkin has no effect.*mean enable_thinking\?"):
        resolve_job(typo)
    begun = Manifest(
        created="", job=typo, kind="auto", answers=AnswerFormat("auto"), questions=1, part_rows=1
    )
    assert resolve_job(typo, earlier=begun).warnings  # a run that began with it goes on
    for key in ("thinking", "reasoning_effort", "local"):
        [warning] = resolve_job(job(**{key: False})).warnings
        assert f"{key} has no effect" in warning and "enable_thinking" in warning
    plain = apply_overrides(found.job, ["prompt.chat=false"])
    assert "the prompt is plain text" in resolve_job(plain).warnings[0]
