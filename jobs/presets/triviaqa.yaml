# TriviaQA, closed book. Any of a question's aliases is right.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: mandarjoshi/trivia_qa
  config: rc.nocontext
  split: validation
  id: false  # the split asks many of its questions twice
answers:
  kind: trivia
prompt:
  user: |-
    {question}

    {instruction} Give a name or a short phrase, not a sentence.
