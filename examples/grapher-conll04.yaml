# Entities and relations in news sentences, sized for a CPU.
# CoNLL04 was labelled by Roth and Yih. Put its usual split, in SpERT's format, under data/conll04/;
# github.com/btaille/sincere has a copy.
recipe: grapher
data:
  path: data/conll04/train.json
  split:
    validation: data/conll04/dev.json
    test: data/conll04/test.json
  max_width: 8
predictor:
  init: sentence-transformers/all-MiniLM-L6-v2
  epochs: 7
  batch_size: 8
  learning_rate: 1e-3
  encoder_learning_rate: 2e-4
  schedule: linear
  max_top_k: 20
  add_top_k: 4
  validate_every: 200
validate:
  whole_split: true  # to set beside a paper's figures
