"""What stored samples depend on. A run folder takes a job only if all of that is unchanged."""

import json
from functools import reduce
from typing import Any

import pyarrow.compute as pc

from ...errors import InputError
from ...spec import Job
from ...spec.changes import changes
from ...spec.keys.effects import Effect
from ...store.manifest import EngineFacts, read_manifest
from ...store.storage.folder import Folder
from ...store.storage.parquet import DamagedFileError, read_table

_LENGTHS = ("prompt_tokens", "generated_tokens", "inserted_tokens")


def differences(stored: Job, job: Job) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each key that would make other samples."""
    changed = {each.key: (each.old, each.new) for each in changes(stored, job, Effect.SAMPLES)}
    for name, revision in (("model", "revision"), ("lora", "lora_revision")):
        if name in changed and getattr(stored, revision) and revision not in changed:
            del changed[name]  # the same content under another path or name is the same model
        elif name in changed:
            changed.pop(revision, None)
    return changed


def name_differences(changed: dict[str, tuple[Any, Any]]) -> str:
    def show(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    return "; ".join(f"{k} was {show(old)} and is {show(new)}" for k, (old, new) in changed.items())


def check_same_job(folder: Folder, stored: Job, job: Job, has_template: bool = True) -> None:
    """Refuse a job that would draw other samples than those in the folder.

    Without a local chat template, a server applies `prompt.chat_template_kwargs`. No stored prompt
    then shows those arguments, so they are compared here.
    """
    changed = differences(stored, job)
    if not has_template and not job.is_recorded:
        changed |= {
            each.key: (each.old, each.new)
            for each in changes(stored, job)
            if each.key.startswith("prompt.chat_template_kwargs.")
        }
    if not changed:
        return
    fix = "Use another --out, or put the old settings back."
    if set(changed) == {"sampling.max_tokens"} and can_continue(stored, job):
        fix = (
            "To keep its finished samples and continue the truncated ones, add "
            f"--from {folder} and give a new --out."
        )
    raise InputError(f"{folder} holds samples of another job: {name_differences(changed)}. {fix}")


def can_continue(stored: Job, job: Job) -> bool:
    no_shorter = job.sampling.limit >= stored.sampling.limit
    return no_shorter and job.engine.traits.can_continue and not job.sampling.use_beam_search


def check_continues(source: Folder, stored: Job, job: Job) -> None:
    changed = differences(stored, job)
    longer = changed.pop("sampling.max_tokens", None)
    if changed:
        raise InputError(
            f"--from {source} cannot be continued: {name_differences(changed)}. "
            "Only sampling.max_tokens and engine.args.max_model_len may change."
        )
    if not can_continue(stored, job) or not (longer or _longest_and_cutoff(source)[1]):
        raise InputError(
            f"--from {source} needs a sampling.max_tokens above {stored.sampling.limit}, "
            "and cannot continue beams or a server's samples."
        )


def _longest_and_cutoff(folder: Folder) -> tuple[int, int | None]:
    """Return the longest stored prompt plus sample, and the context that truncated any sample."""
    manifest, longest, cut_at = read_manifest(folder), 0, None
    for name in folder.files("samples", ".parquet"):
        try:
            table = read_table(folder, name, [*_LENGTHS, "ended_by"])
        except DamagedFileError:  # its samples will be drawn again
            continue
        counts = (table[key].fill_null(0) for key in _LENGTHS if key in table.column_names)
        lengths = reduce(pc.add, counts)
        longest = max(longest, pc.max(lengths).as_py() or 0)
        cut_at = pc.max(lengths.filter(pc.equal(table["ended_by"], "context"))).as_py() or cut_at
    if manifest.job.sampling.tools and manifest.engine:
        # A sample ends short of the context if a result does not fit. A server counts every turn.
        context = manifest.engine.context
        return min(longest, context or 0), cut_at and context
    return longest, cut_at


def check_same_context(folder: Folder, context: int | None, continuing: bool = False) -> None:
    """Refuse a context that would have made any stored sample end elsewhere."""
    longest, cut_at = _longest_and_cutoff(folder)
    if cut_at and context != cut_at and not continuing:
        raise InputError(
            f"{folder} holds samples that a context of {cut_at} tokens cut short, and the context "
            f"(engine.args.max_model_len) is now {context}. Put it back; or, to continue them in "
            f"a larger one, add --from {folder} and give a new --out."
        )
    if context and longest > context:
        raise InputError(
            f"{folder} holds a sample of {longest} tokens with its prompt, and the context is now "
            f"{context}. Raise engine.args.max_model_len, or use another --out."
        )


def check_same_engine(
    folder: Folder, stored: EngineFacts, facts: EngineFacts, longest: int | None = None
) -> None:
    """Refuse a loaded engine whose dtype, capture or context differs from that of the samples.

    Engines that work side by side must agree on any context that `longest` tokens do not fit in.
    """
    contexts = filter(None, (stored.context, facts.context))
    keys = ["dtype", "capture"]
    if any(size < (longest or 0) for size in contexts):
        keys.append("context")
    changed = {
        key: (getattr(stored, key), getattr(facts, key))
        for key in keys
        if getattr(stored, key) != getattr(facts, key)
    }
    if changed:
        raise InputError(
            f"This engine differs from the one that drew the samples in {folder}: "
            f"{name_differences(changed)}. Use the same kind of machine and the same engine "
            "version, or another --out."
        )
