name: gsm8k
model: Qwen/Qwen2.5-32B-Instruct
data: {source: openai/gsm8k, config: main, split: test}
sampling: {n: 32}
workers: {tensor_parallel_size: 2, max_count: 4}
