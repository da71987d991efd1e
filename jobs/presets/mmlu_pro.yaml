# MMLU-Pro: up to ten options, many subjects. data.keep=category breaks the score down.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: TIGER-Lab/MMLU-Pro
  split: test
answers:
  kind: choice
prompt:
  user: |-
    {question}

    {choices}

    Think step by step. End with "the answer is (X)", where X is the right option's letter.
