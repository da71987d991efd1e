# HumanEval: 164 Python functions to complete. It runs only with answers.execute=true.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: openai/openai_humaneval
  split: test
answers:
  kind: code
prompt:
  user: |-
    Complete this Python function.

    ```python
    {question}```

    {instruction}
