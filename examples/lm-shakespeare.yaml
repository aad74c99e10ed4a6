# A character-level model from nothing, on the budget of nanoGPT's CPU run.
# The text is data/tinyshakespeare/input.txt of github.com/karpathy/char-rnn (public domain).
recipe: causal-lm
data:
  path: data/tinyshakespeare.txt
  context: 64
  split: {validation: 0.1, test: 0}  # the last 10%
tokenizer:
  init: scratch:characters
predictor:
  init: scratch:tiny  # 4 layers of width 128
  steps: 2000
  batch_size: 12
validate:
  prompts: ["ROMEO:\n", "First Citizen:\n"]
