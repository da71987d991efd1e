"""`LLM.generate`, keeping nothing; or with logprobs, written to Parquet as people usually do."""

import time

import pyarrow as pa
import pyarrow.parquet as pq
from vllm import LLM, SamplingParams

from benchmarks.contenders import read_workload, report


def main() -> None:
    work = read_workload()
    llm = LLM(**work.engine)
    settings = {"temperature": work.temperature, "seed": 0, "logprobs": work.logprobs}
    # Whatever it compiles on first use counts as start-up.
    llm.generate(["One,", "Two,"], SamplingParams(max_tokens=2, **settings), use_tqdm=False)
    began = time.perf_counter()
    outputs = llm.generate(
        [{"prompt_token_ids": ids} for ids in work.prompt_token_ids],
        SamplingParams(n=work.n, min_tokens=work.tokens, max_tokens=work.tokens, **settings),
        use_tqdm=False,
    )
    samples = [(row, sample) for row, output in enumerate(outputs) for sample in output.outputs]
    if work.logprobs:
        rows = [
            {
                "row": row,
                "text": sample.text,
                "token_ids": list(sample.token_ids),
                "top_ids": [list(step) for step in sample.logprobs],
                "top_logprobs": [[top.logprob for top in s.values()] for s in sample.logprobs],
            }
            for row, sample in samples
        ]
        pq.write_table(pa.Table.from_pylist(rows), f"{work.out}/samples.parquet")
    report(work, sum(len(sample.token_ids) for _, sample in samples), time.perf_counter() - began)


if __name__ == "__main__":
    main()
