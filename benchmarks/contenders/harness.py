"""lm-evaluation-harness with repeats and a majority vote, on its vLLM backend. No logits."""

import json
import time
from pathlib import Path

import datasets
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.vllm_causallms import VLLM

from benchmarks.contenders import read_workload, report


def main() -> None:
    work = read_workload()
    engine = dict(work.engine)
    model = VLLM(engine.pop("model"), add_bos_token=False, **engine)
    model.model.generate(["One,", "Two,"], use_tqdm=False)
    rows = datasets.Dataset.from_dict({"prompt": work.prompts, "gold": ["1"] * len(work.prompts)})
    steps = [{"function": "regex", "regex_pattern": r"(\d+)"}, {"function": "majority_vote"}]
    task = ConfigurableTask(
        config={
            "task": "bench",
            "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
            "test_split": "test",
            "output_type": "generate_until",
            "doc_to_text": "prompt",
            "doc_to_target": "gold",
            "repeats": work.n,
            "generation_kwargs": {
                "do_sample": True,
                "temperature": work.temperature,
                "min_tokens": work.tokens,
                "max_gen_toks": work.tokens,
                "until": [],
            },
            "filter_list": [{"name": "vote", "filter": [*steps, {"function": "take_first"}]}],
            "metric_list": [{"metric": "exact_match", "aggregation": "mean"}],
        }
    )
    began = time.perf_counter()
    samples = evaluate(model, {"bench": task}, bootstrap_iters=0)["samples"]["bench"]
    Path(work.out, "samples.json").write_text(json.dumps(samples, default=str))
    seconds = time.perf_counter() - began
    # It keeps no token counts; min_tokens makes them exact.
    report(work, sum(len(sample["resps"][0]) for sample in samples) * work.tokens, seconds)


if __name__ == "__main__":
    main()
