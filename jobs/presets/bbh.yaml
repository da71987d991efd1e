# BIG-Bench Hard: all 27 tasks, or one with data.config=TASK. data.keep=config scores each.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: lukaemon/bbh
  config: all
  split: test
prompt:
  user: |-
    {question}

    {instruction} If the options have letters, give only the letter.
