# GSM8K: grade-school word problems.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: openai/gsm8k
  config: main
  split: test
answers:
  kind: number
