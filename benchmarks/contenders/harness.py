"""lm-evaluation-harness with repeats and a majority vote, on its vLLM backend. No logits."""

import json
import time
from pathlib import Path

import datasets
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.vllm_causallms import VLLM

from benchmarks.contenders import Workload, read_workload, report


def make_task(name: str, prompts: list[str], work: Workload) -> ConfigurableTask:
    rows = datasets.Dataset.from_dict({"prompt": prompts, "gold": ["1"] * len(prompts)})
    steps = [{"function": "regex", "regex_pattern": r"(\d+)"}, {"function": "majority_vote"}]
    return ConfigurableTask(
        config={
            "task": name,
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


def main() -> None:
    work = read_workload()
    engine, size = dict(work.engine), len(work.prompts) // work.data_sets
    model = VLLM(engine.pop("model"), add_bos_token=False, **engine)
    model.model.generate(["One,", "Two,"], use_tqdm=False)
    sets = {f"bench{i}": work.prompts[i * size : (i + 1) * size] for i in range(work.data_sets)}
    tasks = {name: make_task(name, prompts, work) for name, prompts in sets.items()}
    began = time.perf_counter()
    by_task = evaluate(model, tasks, bootstrap_iters=0)["samples"]
    samples = [sample for some in by_task.values() for sample in some]
    Path(work.out, "samples.json").write_text(json.dumps(samples, default=str))
    seconds = time.perf_counter() - began
    # It keeps no token counts; min_tokens makes them exact.
    report(work, sum(len(sample["resps"][0]) for sample in samples) * work.tokens, seconds)


if __name__ == "__main__":
    main()
