"""`manyvote check` on one job."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ...jobs.errors import InputError
from ...jobs.formatting import counted, listed
from ...jobs.terminal import harmless, print_facts
from ..options import print_json
from .check_pilot import ON_THE_RERUN_RANGE, cost_facts, precision_facts

if TYPE_CHECKING:
    from ...analysis.planning.pilot import Pilot
    from ...analysis.planning.projection import Projection
    from ...jobs.prompts.sizes import QuestionSize
    from ...jobs.runs.preparing.resolve import ResolvedJob
    from ...jobs.spec import Job

log = logging.getLogger(__name__)

_SHOWN_CHARACTERS = 20_000
_TYPICAL_TOKENS = 1_000


def check_job(job: "Job", as_json: bool, pilots: "Sequence[Pilot] | None" = None) -> None:
    from ...jobs.model.finding import keep_torch_out
    from ...jobs.runs.preparing.resolve import resolve_job
    from ...jobs.sandbox.interpreters import check_tools
    from ...jobs.spec.labels import benchmark_of
    from ...workers.engines import select_engine
    from ...workers.scorers import check_scorers

    keep_torch_out(job)
    resolved = resolve_job(*select_engine(job))
    check_scorers(resolved.scorers)
    check_tools(resolved.job)
    result, sizes = measure(resolved)
    notes = result["notes"]
    if pilots:
        # One job and one run were paired by the user, so they need no questions in common.
        paired = pilots[0] if len(pilots) == 1 else None
        projection = project_job(resolved, sizes, benchmark_of(job), pilots, paired)
        if not projection:
            benchmarks = listed(*dict.fromkeys(pilot.labels.benchmark for pilot in pilots))
            raise InputError(
                f"No pilot has the questions of {benchmark_of(job)}: they are on {benchmarks}. "
                "Run the job with sampling.n=4, and give that run to --pilot."
            )
        result["projection"], notes = asdict(projection), [*notes, *projection.notes]
    for note in notes:
        log.info(note)
    (print_json if as_json else _print)(result)


def project_job(
    found: "ResolvedJob",
    sizes: "Sequence[QuestionSize]",
    benchmark: str,
    pilots: "Sequence[Pilot]",
    otherwise: "Pilot | None" = None,
) -> "Projection | None":
    """Project a job from the pilot that fits it best. If none fits, use `otherwise`."""
    from ...analysis.planning.matching import best_pilot
    from ...analysis.planning.projection import project

    pilot = best_pilot(pilots, found.job, benchmark, {size.key for size in sizes}) or otherwise
    return project(found.job, sizes, found.questions.count, found.graded, pilot) if pilot else None


def measure(found: "ResolvedJob") -> "tuple[dict[str, Any], list[QuestionSize]]":
    """Return what `--json` prints of a job, and the sizes of its first questions."""
    from ...jobs.answers import normalise_gold
    from ...jobs.model.room import local_gpu_bytes, split_advice
    from ...jobs.prompts import sizes
    from ...jobs.prompts.questions import question_tables
    from ...jobs.spec.changes import masked

    found.refuse_unused_arguments()
    job, questions = found.job, found.questions
    model = found.model
    tables = question_tables(questions, job, model.tokenizer, sizes.PART_ROWS, model.processor)
    head = next(tables)
    first = head.slice(0, 1).to_pylist()[0]
    shown = ("question_id", "question", "choices", "gold", "messages", "prompt", "recorded_samples")
    settings, kind = job.model_dump(mode="json"), found.answer_format.kind_for(first["choices"])
    advice = split_advice(job, local_gpu_bytes())
    measured = sizes.question_sizes(itertools.chain([head], tables), job, model.context)
    result = {
        **sizes.estimate(measured, questions.count, job, model.context),
        "graded": found.graded,
        "images": len(questions.images.names),
        "kind": found.answer_format.kind,
        "engine": job.engine.name,
        "first": {name: first[name] for name in shown}
        | {"normalised_gold": normalise_gold(first["gold"], kind, first["choices"])},
        "notes": [advice, *found.notes] if advice else found.notes,
        "warnings": found.warnings,
        "job": masked(settings),
    }
    return result, measured


def print_first(result: dict[str, Any], most: int = _SHOWN_CHARACTERS, cell: str = "") -> None:
    first = result["first"]
    if first["recorded_samples"] is not None:
        title = "First question and sample"
        parts = [first["question"], *first["recorded_samples"][:1]]
    else:
        title = "First prompt"
        messages = (f"[{m['role']}]\n{m['content']}" for m in first["messages"] or ())
        parts = [first["prompt"]] if first["prompt"] else list(messages)
    text = "\n\n".join(filter(None, parts))
    if (extra := len(text) - most) > 0:
        half = most // 2
        text = f"{text[:half]}\n[... {extra:,} characters ...]\n{text[-half:]}"
    heading, divider = f"{title}{cell and f' of {cell}'} (id {first['question_id']})", "-" * 72
    print(harmless("\n".join([heading, divider, text, divider])))


def size_facts(sizes: dict[str, Any], about: str, is_open_ended: bool) -> dict[str, str]:
    """Describe a job's size.

    With no `sampling.max_tokens`, give a typical size beside the bound.
    """
    from rich.filesize import decimal

    tokens, size = sizes["max_generated_tokens"], sizes["max_bytes"]
    if not size:
        return {}
    if not is_open_ended:
        return {
            "Generated tokens": f"at most {about}{tokens:,}",
            "Samples on disk": f"at most {decimal(size)} before compression",
        }
    typical = min(_TYPICAL_TOKENS, tokens // sizes["samples"])
    written = typical * sizes["samples"]
    return {
        "Generated tokens": f"{about}{written:,} if a sample has {typical:,} (at most {tokens:,})",
        "Samples on disk": (
            f"{decimal(size * written // tokens)} at that length, before compression "
            f"(at most {decimal(size)})"
        ),
    }


def room_facts(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Say how many prompts leave too little of the model's context for a sample."""
    measured, limit = result["measured_questions"], result["job"]["sampling"]["max_tokens"]
    among = f" of the first {measured:,}" if measured < result["questions"] else ""
    context = f"the model's context of {result['context'] or 0:,} tokens"
    if result["shortened"]:
        wanted = f"sampling.max_tokens={limit}" if limit else f"{result['enough_room']:,} tokens"
        yield (
            "Long prompts",
            f"After the prompts of {counted(result['shortened'], 'question')}{among}, {context} "
            f"has room for less than {wanted}. Those samples may be truncated sooner.",
        )
    if result["too_long"]:
        yield (
            "Will fail",
            f"{counted(result['too_long'], 'question')}{among} will fail, because the prompt "
            f"alone fills {context}.",
        )


def _print(result: dict[str, Any]) -> None:
    first, job = result["first"], result["job"]
    about = "" if result["measured_questions"] == result["questions"] else "about "
    facts = {
        "Gold": first["normalised_gold"] or first["gold"],
        "Model": job["model"] if first["recorded_samples"] is None else None,
        "Questions": f"{result['questions']:,} ({result['graded']:,} with gold)",
        "Samples": f"{about}{result['samples']:,} (up to {job['sampling']['n']} per question)",
    }
    if result["images"]:
        facts["Images"] = f"{result['images']:,}"
    if result["prompt_tokens"] is not None:
        context = f", context {result['context']:,}" if result["context"] else ""
        facts["Prompt tokens"] = (
            f"{about}{result['prompt_tokens']:,} (longest {result['longest_prompt']:,}{context})"
        )
    projection = result.get("projection")
    if not projection:
        facts |= size_facts(result, about, job["sampling"]["max_tokens"] is None)
    print_first(result)
    print_facts([*facts.items(), *room_facts(result)])
    if projection:
        print()
        print_facts(
            [
                ("Pilot", projection["pilot"]),
                *cost_facts(projection, projection["unknown"].get("gpu_hours")),
                *precision_facts(projection, job["sampling"]["n"]),
                ("", None if projection["rerun_range"] is None else ON_THE_RERUN_RANGE),
            ]
        )
