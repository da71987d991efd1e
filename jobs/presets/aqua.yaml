# AQuA-RAT: algebra problems with five options.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: deepmind/aqua_rat
  config: raw
  split: test
answers:
  kind: choice
