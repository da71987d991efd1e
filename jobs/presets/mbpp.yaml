# MBPP: 500 short Python tasks. It runs only with answers.execute=true.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: google-research-datasets/mbpp
  config: full
  split: test
  # The task alone does not name the function, so the first of its three tests is its example.
  question: [text, test_list.0]
answers:
  kind: code
prompt:
  user: |-
    {text}
    It should pass this test:

    {test_list.0}

    {instruction}
