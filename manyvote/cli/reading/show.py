"""`manyvote show`. Plain text, in which a model's control characters are spelled out."""

import textwrap
from typing import Annotated, Any

import typer

from ...jobs.answer_format import WHOLE
from ...jobs.errors import InputError
from ...jobs.formatting import clip, counted, listed, percent
from ...jobs.sample import ToolCall, between_calls
from ...jobs.store.verdicts import OUTPUTS
from ...jobs.terminal import harmless, one_line, print_grid
from ..options import Json, RunArgument, print_json
from .show_list import list_questions

Shown = dict[str, Any]
_BAR = 20
_ENDINGS = {
    "stop_token": "ended by a stop token",
    "stop_string": "ended by a stop string",
    "max_tokens": "truncated at max_tokens",
    "context": "truncated by the context",
    "repetition": "truncated, as it repeated itself",
    "filtered": "withheld by the server's filter",
    "nan": "its logits held NaN",
}
_GRADES = {True: "right", False: "wrong", None: None}


def show(
    run: RunArgument,
    question_id: Annotated[
        str | None,
        typer.Argument(metavar="[QUESTION_ID]", help="Without one, the questions are listed."),
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(
            "--filter",
            metavar="NAME",
            help="List only these: confidently-wrong, wrong, outvoted, rescued, tied, split, "
            "unparsed, truncated, members-disagree, failed, right or ungraded.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, help="List at most this many; 0 for all.")
    ] = 40,
    sample: Annotated[
        int | None, typer.Option(metavar="I", help="Only this sample, counted from 0.")
    ] = None,
    tokens: Annotated[
        bool,
        typer.Option(
            "--tokens", help="Each step's token and top k, for --sample or the winning sample."
        ),
    ] = False,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", help="For the probabilities; implies --tokens. Default: 1."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List a run's questions, or print one: its prompt, tally, samples and tokens."""
    from ...analysis.show import describe_question
    from ...runs import open_run

    if question_id is None and (tokens or (sample, temperature) != (None, None)):
        raise InputError("--sample, --tokens and --temperature are for one question. Give its id.")
    if question_id is not None and only:
        raise InputError("--filter is for the list of questions. Leave out the id, or the filter.")
    opened = open_run(run)
    if question_id is None:
        list_questions(opened, only, limit, as_json)
        return
    if tokens and temperature is None:
        temperature = 1.0
    question = describe_question(opened, question_id, sample, temperature)
    engine = opened.manifest.engine
    question["capture"] = engine.capture if engine else None
    if as_json:
        print_json(question)
        return
    _print_prompt(question)
    _print_vote(question, whole := opened.manifest.kind in WHOLE)
    for each in question["samples"]:
        _print_sample(each, whole)
        if "steps" in each:
            _print_steps(each, question["capture"], opened.job.sampling.temperature)


def _print(*lines: str) -> None:
    print(harmless("\n".join(lines)))


def _quoted(text: str) -> str:
    """Put a bar before each line, so that a model's text cannot pass for manyvote's own."""
    return textwrap.indent(harmless(text) or "\n", "  | ", lambda line: True).rstrip("\n")


def _print_prompt(question: Shown) -> None:
    _print(f"Question {one_line(question['question_id'])}")
    if question["prompt"]:
        _print("", "Prompt", _quoted(question["prompt"]))
    elif question["messages"]:
        for message in question["messages"]:
            _print("", f"Prompt ({message['role']})", _quoted(message["content"]))
    elif question["question"]:
        _print(_quoted("\n".join([question["question"], *(question["choices"] or ())])))
    for number, path in enumerate(question.get("images", ()), 1):
        _print(f"Image {number}  {one_line(path)}")


def _brief(answer: str, whole: bool) -> str:
    return str(clip(one_line(answer), 60)) if whole else one_line(answer)


def _print_vote(question: Shown, whole: bool) -> None:
    print()
    if question["gold"] is not None:
        golds = [question["gold"], *(question.get("other_golds") or ())]
        _print(f"Gold   {one_line(' | '.join(golds))}")
    if not question["finished"]:
        return _print("Vote   none yet: the run is not finished")
    if question["error"]:
        return _print(f"Error  {one_line(question['error'])}")
    used, stopped_by = question["num_samples"], question["stopped_by"]
    outcome = listed(
        "ungraded" if question["ungraded"] else _GRADES[question["correct"]],
        question["agreement"] is not None and f"{question['votes']:,} of {used:,} samples",
        question.get("composite") and "made up of each field's winner",
        question["tied"] and "tied",
        stopped_by not in (None, "cap") and f"stopped by {stopped_by}",
    )
    if whole and question["answer"]:
        _print(
            f"Vote   sample {question['sample_index']}  {outcome and f'({outcome})'}",
            _quoted(question["answer"]),
        )
    else:
        _print(f"Vote   {one_line(question.get('as_written') or 'no answer')}  ({outcome})")
    if question["agreement"] is None:
        return None
    if why := question["why_it_won"]:
        _print(textwrap.fill(why, 100, initial_indent=" " * 7, subsequent_indent=" " * 7))
    if shares := question.get("field_agreement"):
        _print("", "Agreement by field")
        rows = ((f"  {one_line(path)}", percent(share)) for path, share in shares.items())
        print_grid(rows, width=100, right=[1])
    _print("", "Tally")
    return _print_tally(question, whole)


def _print_tally(question: Shown, whole: bool) -> None:
    rows = []
    for group in question["groups"]:
        answer, votes, right = group["as_written"], group["votes"], group["right"]
        facts = listed(
            question["why_it_won"] and group["won"] and "winner",
            right and (right < group["size"] or answer is None) and _share_right(group),
            answer is not None
            and group["points"] is not None
            and counted(group["points"], "point"),
            *(
                f"{one_line(name)}: {samples:,} of {question['samples_by_member'][name]:,}"
                for name, samples in group["by_member"].items()
                if samples
            ),
        )
        label = "(abstained)" if whole else "(unparsed)"
        bar = "#" * max(round(_BAR * votes / question["num_samples"]), 1)
        rows.append((f"  {label if answer is None else _brief(answer, whole)}", votes, bar, facts))
    print_grid(rows, width=100, right=[1])


def _share_right(group: Shown) -> str:
    return f"{group['right']:,} of {group['size']:,} right"


def _print_sample(sample: Shown, whole: bool) -> None:
    answer = sample["as_written"]
    read = "unparsed" if answer is None else "answered" if whole else f"answer {one_line(answer)}"
    facts = listed(
        sample.get("member") and f"of {one_line(sample['member_name'])}",
        f"{read} ({sample['rule']})" if sample["voted"] else "not in the vote",
        "ungraded" if sample["ungraded"] else _GRADES[sample["correct"]],
        sample["generated_tokens"] is not None and f"{sample['generated_tokens']:,} tokens",
        sample.get("tool_calls") and counted(sample["tool_calls"], "tool call"),
        "forced to answer" if sample.get("forced") else None,
        _ENDINGS.get(sample["ended_by"]),
    )
    _print("", f"Sample {sample['sample_index']}: {facts}")
    _print_text(sample["text"], [ToolCall(**call) for call in sample.get("calls") or ()])
    for score in sample.get("scores", ()):
        value = score["value"] is not None and f"{score['value']:.4g}"
        _print(
            f"  {score['name']}: {listed(value, score['status'] != 'scored' and score['status'])}"
        )
        if score["name"] == OUTPUTS and "outputs" in sample:
            _print(textwrap.indent(_quoted("\n".join(map(_output, sample["outputs"]))), "  "))
        elif score["output"]:
            _print(textwrap.indent(_quoted(score["output"]), "  "))


def _output(entry: Shown) -> str:
    given, output = (str(entry[key]).replace("\n", "\\n") for key in ("input", "output"))
    agreeing = f"  ({counted(entry['samples'], 'sample')})" if entry["samples"] else ""
    return f"{given} -> {'no output' if entry['output'] is None else output}{agreeing}"


def _print_text(text: str, calls: list[ToolCall]) -> None:
    for (start, end), made in between_calls(text, calls):
        if words := text[start:end].strip("\n") if calls else text or "\n":
            _print(_quoted(words))
        for call in made:
            _print("  Python", _quoted(call.code))
            if call.output:
                _print("  Output", _quoted(call.output))


def _print_steps(sample: Shown, capture: str | None, drawn_at: float) -> None:
    from rich.cells import cell_len

    steps = sample["steps"]
    k = max((len(step["top"]) for step in steps), default=0)
    over = f"at temperature {sample['temperature']:g} are exact over the whole vocabulary."
    if not sample["exact"]:
        over = f"at temperature {sample['temperature']:g} are renormalised over the top {k}."
    if sample["temperature"] != drawn_at:
        over += f" The job's own is --temperature {drawn_at:g}."
    kind = {
        "logprobs": "The engine gave log-probabilities, and no raw logits.",
        "synthetic": "The logits are synthetic, and say nothing of a model.",
    }.get(capture or "", "Logits are raw: before temperature, penalties and bans.")
    _print("", f"Probabilities {over}", kind, "* marks the sampled token.")
    for number, step in enumerate(steps):
        if step.get("inserted"):
            _print(f"Step {number}: {_name(step)}, inserted")
            continue
        ranks = list(enumerate(step["top"], 1))
        sampled = next((rank for rank, token in ranks if _same(token, step)), 0)
        entropy = step["entropy"] is not None and f"entropy {step['entropy']:.3f}"
        spans = step["characters"] and step["characters"] != step["token"]
        facts = listed(_name(step), spans and f"completes {step['characters']!r}", entropy)
        _print("", f"Step {number}: {facts}")
        _print(f"  rank  {'token':<24} {'logit':>9} {'probability':>12} {'log-prob':>9}")
        # Fixed widths keep every step aligned, and are fast enough for 30,000 steps.
        for rank, token in ranks if sampled else [*ranks, (0, step)]:
            name = _name(token)
            _print(
                f"  {'*' if rank == sampled else ' '}{rank or f'>{len(ranks)}':>3}  "
                f"{name}{' ' * (24 - cell_len(name))} {_figure(token['logit'], 3):>9} "
                f"{_figure(token['probability'], 6):>12} {_figure(token['logprob'], 4):>9}"
            )


def _same(token: Shown, step: Shown) -> bool:
    keys = ["logprob", "token"] if step["id"] is None or token["id"] is None else ["id"]
    return all(token[key] == step[key] for key in keys)


def _name(token: Shown) -> str:
    if (text := token["token"]) is None:
        return "?" if token["id"] is None else f"id {token['id']}"
    spelled = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return f"'{spelled}'"


def _figure(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
