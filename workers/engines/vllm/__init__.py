"""The main engine: vLLM's `AsyncLLM`, with logits captured inside its sampler."""
