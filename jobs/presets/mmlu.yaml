# MMLU: four options, many subjects. data.config=SUBJECT picks one.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: cais/mmlu
  config: all
  split: test
  gold_as: index
answers:
  kind: choice
