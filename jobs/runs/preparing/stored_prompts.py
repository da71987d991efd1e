"""A run keeps the prompts that it began with, while its rows and its settings stay the same.

The default wording can change under a run: with a new release, or with a row that is appended.
"""

from typing import Any

import pyarrow as pa

from ...spec import Job
from ...store.contents.questions import row_reader
from ...store.run_folder import RunFolder
from ...store.storage.folder import Folder
from ...store.storage.parquet import DamagedFileError

KEPT_PROMPTS = (
    "Some questions keep the prompts that this run began with, which a new run would word "
    "otherwise. `manyvote check` shows the new prompt, and another --out uses it."
)
_ROW = ["question_id", "row_json", "prompt_images", "prompt_fault"]
_PROMPT = ["question", "messages", "prompt", "prompt_token_ids", "prompt_hash"]
_DATA_KEYS = {"question", "choices", "wrong_choices", "shuffle_choices", "shuffle_seed"}


def with_stored_prompts(table: pa.Table, folder: Folder, job: Job) -> pa.Table:
    """Return `table` with the folder's prompts, or `table` itself where it already has them."""
    stored = RunFolder(folder)
    # Examples from a data set may have changed, and no setting would show it.
    if not isinstance(job.prompt.examples, list) or job.is_recorded:
        return table
    if _wording(stored.job) != _wording(job) or job.answers.has_form or stored.job.answers.has_form:
        return table
    read_hash = row_reader(stored, ["prompt_hash"])
    read_row = row_reader(stored, [*_ROW, *_PROMPT])
    kept = {}
    try:
        for place, new in enumerate(table.select(["row", "prompt_hash"]).to_pylist()):
            is_stored = new["row"] < stored.manifest.questions
            if is_stored and read_hash(new["row"]) != [new["prompt_hash"]]:
                old = dict(zip([*_ROW, *_PROMPT], read_row(new["row"]), strict=True))
                if _is_reworded(old, now := table.slice(place, 1).to_pylist()[0]):
                    kept[place] = now | old
    except DamagedFileError:  # the part is written anew
        return table
    if not kept:
        return table
    rows = [kept.get(place, row) for place, row in enumerate(table.to_pylist())]
    return pa.Table.from_pylist(rows, table.schema)


def _wording(job: Job) -> tuple[object, ...]:
    return job.prompt.model_dump(), job.answers.kind, job.data.model_dump(include=_DATA_KEYS)


def _is_reworded(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether the same row is asked in other words. A new chat template does not count."""
    if not new["row_json"] or any(old[name] != new[name] for name in _ROW):
        return False
    words = "messages" if old["messages"] else "prompt"
    return bool(old["messages"]) == bool(new["messages"]) and old[words] != new[words]
