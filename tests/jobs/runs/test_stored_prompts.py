"""A resumed run keeps the prompts that it began with."""

import pytest

from manyvote.jobs.errors import InputError
from manyvote.jobs.runs.preparing.prepare import prepare_run
from manyvote.jobs.runs.preparing.resolve import resolve_job
from manyvote.jobs.runs.preparing.stored_prompts import KEPT_PROMPTS
from manyvote.jobs.sample import Sample
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.contents.questions import read_column
from manyvote.jobs.store.contents.samples import Record, published_path, stage_samples
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.storage.folder import Folder

ONE = {"question": "Which is red?", "choices": ["blood", "snow", "rust"], "answer": "A"}
SEVERAL = ONE | {"question": "Which are red?", "answer": "AC"}


def test_only_an_unchanged_row_under_unchanged_settings_keeps_its_prompt(desk):
    folder = Folder(str(desk.folder / "run"))

    def prepare(rows, *overrides):
        engine = {"name": "openai", "args": {"base_url": "http://127.0.0.1:9/v1"}}
        job = {"model": "m", "data": {"source": str(desk.save("q.jsonl", rows))}, "engine": engine}
        return prepare_run(folder, resolve_job(load_job(job, overrides)))

    manifest = prepare([ONE])
    drawn = [Record(0, "0", 0, 0, Sample("A", "stop_token", 1))]
    name = stage_samples(folder, drawn, manifest.samples_schema)
    folder.move(f"staging/{name}", published_path(name), lambda: None)
    assert not prepare([ONE]).warnings

    manifest = prepare([ONE, SEVERAL])  # which changes every question's instruction
    asked = [turns[0]["content"] for turns in read_column(RunFolder(folder, manifest), "messages")]
    assert ["all options" in text for text in asked] == [False, True]
    assert manifest.warnings == [KEPT_PROMPTS]
    for rows, *overrides in ([[ONE | {"question": "Red?"}]], [[ONE], "prompt.style=direct"]):
        with pytest.raises(InputError, match="has changed"):
            prepare(rows, *overrides)
