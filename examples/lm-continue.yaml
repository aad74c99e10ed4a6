# A short continuation of a pretrained model, sized for a CPU. On a GPU, remove `steps` and `characters`.
# The text is data/tinyshakespeare/input.txt of github.com/karpathy/char-rnn (public domain).
recipe: causal-lm
data:
  path: data/tinyshakespeare.txt
  context: 128
predictor:
  init: HuggingFaceTB/SmolLM2-135M
  steps: 20
  batch_size: 2
  learning_rate: 1e-4
  validate_every: 20
validate:
  characters: 12000
  prompts: ["ROMEO:\n"]
