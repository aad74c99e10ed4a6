# German to English image captions, on a CPU. See docs/translation.md for the result.
# Data: Multi30k, by Elliott, Frank, Sima'an and Specia, for non-commercial research. Unpack the files in
# data/task1/raw of github.com/multi30k/dataset into data/multi30k beside this file.
recipe: translation
data:
  path: [data/multi30k/train.de, data/multi30k/train.en]
  split:
    validation: [data/multi30k/val.de, data/multi30k/val.en]
    test: [data/multi30k/test_2016_flickr.de, data/multi30k/test_2016_flickr.en]
tokenizer:
  lowercase: true  # so the scores ignore case too
predictor:
  init: scratch:small
  epochs: 2
  batch_tokens: 1200
  learning_rate: 2.5e-3
  dropout: 0  # too short a run to overfit; for a longer one, remove this line
  validate_every: 500
