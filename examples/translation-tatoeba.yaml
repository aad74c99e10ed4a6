# English to Chinese everyday sentences, on a CPU. See docs/translation.md for the result.
# Data: sentences by Tatoeba's volunteers (tatoeba.org, CC BY 2.0 FR), as tab-separated English, Chinese and credit.
# Put the file or files, as they are, into data/tatoeba beside this file.
recipe: translation
data:
  path: data/tatoeba
  source: 1
  target: 2
# A first look, in about a minute. For a better model, remove everything below.
predictor:
  width: 128
  layers: 1
  epochs: 1.5
  batch_tokens: 700
  learning_rate: 4e-3
  dropout: 0
  validate_every: 500
