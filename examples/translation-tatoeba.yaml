# English to Chinese everyday sentences, on a CPU. See docs/translation.md for the result.
# Data: sentences by Tatoeba's volunteers (tatoeba.org, CC BY 2.0 FR), as tab-separated English, Chinese and credit.
# Put the file or files, as they are, into data/tatoeba beside this file.
recipe: translation
data:
  path: data/tatoeba
  source: 1
  target: 2
predictor:
  init: scratch:small
  epochs: 6
  batch_tokens: 800
  dropout: 0.1
