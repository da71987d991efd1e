"""Ray Data LLM, a row per sample, text to Parquet. No logits."""

from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.contenders import Workload, read_workload, report
from manyvote.cluster.ray.connection import ray_connection
from manyvote.workers.engines.select import is_cpu_vllm


def sample(work: Workload, folder: Path) -> None:
    import ray
    from ray.data.llm import build_processor, vLLMEngineProcessorConfig

    engine = dict(work.engine)
    config = vLLMEngineProcessorConfig(
        model_source=engine.pop("model"),
        engine_kwargs=engine,
        concurrency=1,
        batch_size=64,
        chat_template_stage=False,
        tokenize_stage=False,
        detokenize_stage=False,
        placement_group_config={"bundles": [{"CPU": 1, "GPU": 0 if is_cpu_vllm() else 1}]},
    )
    params = {"temperature": work.temperature, "min_tokens": work.tokens, "max_tokens": work.tokens}
    processor = build_processor(
        config,
        preprocess=lambda row: {"tokenized_prompt": row["ids"], "sampling_params": params},
        postprocess=lambda row: {
            "text": row["generated_text"],
            "tokens": row["num_generated_tokens"],
            "arrived": row["metrics"]["arrival_time"],
        },
    )
    rows = [{"ids": ids} for ids in work.prompt_token_ids for _ in range(work.n)]
    processor(ray.data.from_items(rows)).write_parquet(str(folder))


def main() -> None:
    work = read_workload()
    folder = Path(work.out, "samples")
    with ray_connection():
        sample(work, folder)
    table = pq.read_table(folder).to_pydict()
    written = max(file.stat().st_mtime for file in folder.iterdir())
    report(work, sum(table["tokens"]), written - min(table["arrived"]))


if __name__ == "__main__":
    main()
