# StrategyQA: yes-or-no questions that take several steps.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: ChilleD/StrategyQA
  split: test
answers:
  kind: boolean
prompt:
  user: "{question}\n\nThe answer is yes or no. {instruction}"
