# MATH-500: competition problems with LaTeX answers.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: HuggingFaceH4/MATH-500
  split: test
  keep: [subject, level]
answers:
  kind: math
