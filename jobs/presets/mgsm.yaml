# MGSM: GSM8K problems in translation. data.config picks the language: en, ja, zh, de, ...
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: juletxara/mgsm
  config: en
  split: test
answers:
  kind: number
