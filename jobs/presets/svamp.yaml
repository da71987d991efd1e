# SVAMP: one-step and two-step word problems. The problem is Body, then Question.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: ChilleD/SVAMP
  split: test
answers:
  kind: number
