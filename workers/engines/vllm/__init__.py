"""The main engine: vLLM's `AsyncLLM`, with logits captured inside its sampler.

On a GPU it reaches into vLLM in three places: `sampler.py`, `output_hook.py`, and the processes'
dying with the worker in `worker_extension.py`. Speculation adds a drafter, a verifier and a
scheduler. `penalties.py` and `grammars.py` tell vLLM of a continued sample's earlier tokens.

None of this has run on a GPU. The tests run the CPU build, and the official wheel's GPU runner and
sampler under Triton's interpreter, with the CPU build's attention. With the device stubbed as an
H100, that wheel builds its CUDA configuration from our arguments for Llama, Qwen3, Mistral,
gpt-oss, Gemma 3, Qwen3.5, Nemotron-H, DeepSeek-V3, FP8, AWQ, LoRA and two GPUs.
"""
