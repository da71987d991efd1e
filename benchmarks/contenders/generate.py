"""Transformers' `generate`, a question at a time, returning every step's logits."""

import time

import torch
from transformers import AutoModelForCausalLM

from benchmarks.contenders import read_workload, report


def main() -> None:
    work = read_workload()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = "auto" if device == "cuda" else "float32"
    model = AutoModelForCausalLM.from_pretrained(work.model, dtype=dtype).to(device)
    model.generate(torch.tensor([[5, 6, 7]], device=device), max_new_tokens=2)
    began, tokens = time.perf_counter(), 0
    for ids in work.prompt_token_ids:
        prompt = torch.tensor([ids], device=device)
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=True,
            temperature=work.temperature,
            top_k=0,
            top_p=1.0,
            min_new_tokens=work.tokens,
            max_new_tokens=work.tokens,
            num_return_sequences=work.n,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens += output.sequences[:, len(ids) :].numel()
    report(work, tokens, time.perf_counter() - began)


if __name__ == "__main__":
    main()
