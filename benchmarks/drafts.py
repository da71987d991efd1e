"""Tokens per step on recorded samples: the product's drafter beside vLLM's `suffix` rule.

    python -m benchmarks.drafts FILE [--json] [--batch 256] [--least-odds 0.01]

FILE is JSON Lines, plain or gzipped, with a `question` and its `samples` in each row; they are cut
into tokens with SmolLM3's tokenizer. Or it is a run folder, whose own tokens and captured first
choices are used. A step checks at most 3 drafts. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer

from benchmarks.drafting.replay import Counts, OurRule, Recording, replay
from benchmarks.drafting.suffix_rule import SuffixRule
from manyvote.jobs.model.files import locate
from manyvote.workers.engines.speculation.drafter import Drafter, number_tokens

TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
TURN, END = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", "<|im_end|>"
OVER_SUFFIX = 1.08
LEAST_ODDS = 0.01
"""A draft that is less likely to be kept is not worth its row on any device."""

Questions = list[list[Recording]]


def read_file(path: Path) -> tuple[Questions, Tokenizer]:
    tokenizer = Tokenizer.from_file(str(locate(TOKENIZER, None, "tokenizer") / "tokenizer.json"))
    questions = []
    with fsspec.open(path, "rt", compression="infer", encoding="utf-8-sig") as lines:
        for row in map(json.loads, filter(str.strip, lines)):
            prompt = TURN.format(row.get("question") or row.get("id", len(questions)))
            texts = [prompt, *(sample + END for sample in row["samples"])]
            first, *rest = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            prompt_ids = first.ids
            questions.append([Recording(prompt_ids, each.ids) for each in rest])
    return questions, tokenizer


def read_run(folder: Path) -> tuple[Questions, Tokenizer]:
    prompts = pq.read_table(folder / "questions")["prompt_token_ids"].to_pylist()
    by_row = defaultdict(list)
    for row in pq.read_table(
        folder / "samples", columns=["row", "token_ids", "top_ids"]
    ).to_pylist():
        best = row["top_ids"] and [top[0] for top in row["top_ids"]]
        by_row[row["row"]].append(Recording(prompts[row["row"]], row["token_ids"], best))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer" / "tokenizer.json"))
    return [by_row[row] for row in sorted(by_row)], tokenizer


def replay_ours(questions: Questions, tokenizer: Tokenizer, batch: int, odds: float) -> Counts:
    torch.set_num_threads(1)
    drafter = Drafter(batch, tokenizer.get_vocab_size(), torch.device("cpu"))
    drafter.know_numbers(number_tokens(tokenizer.get_vocab()))
    with torch.inference_mode():
        return replay(questions, OurRule(drafter, odds), batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--batch", type=int, default=256, help="samples in flight")
    parser.add_argument("--least-odds", type=float, default=LEAST_ODDS, help="of a draft")
    parser.add_argument("--target", type=float, default=0, help="the least tokens per step")
    args = parser.parse_args()
    questions, tokenizer = (read_run if args.file.is_dir() else read_file)(args.file)
    if not (questions := [samples for samples in questions if samples]):
        sys.exit(f"{args.file} has no samples.")
    batch = max(args.batch, *map(len, questions))
    with ProcessPoolExecutor(1, get_context("spawn")) as beside:
        pending = beside.submit(replay, questions, SuffixRule(), batch)
        ours, suffix = replay_ours(questions, tokenizer, batch, args.least_odds), pending.result()
    per_step, theirs = ours.tokens / ours.steps, suffix.tokens / suffix.steps
    figures = {
        "tokens_per_step": per_step,
        "rows_per_token": ours.rows / ours.tokens,
        "suffix_tokens_per_step": theirs,
    }
    if args.json:
        return print(json.dumps(figures))
    print(
        f"{args.file.name}: {ours.tokens:,} tokens, {per_step:.2f} tokens per step at "
        f"{figures['rows_per_token']:.2f} rows per token; `suffix` gives {theirs:.2f}. "
        f"That is {per_step / theirs:.2f}× (target: {OVER_SUFFIX}×)."
    )
    sys.exit(per_step < max(args.target, OVER_SUFFIX * theirs))


if __name__ == "__main__":
    main()
