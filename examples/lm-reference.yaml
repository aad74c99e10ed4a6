# Pre-training the reference architecture on a weighted mix of your own text. It needs GPUs.
recipe: causal-lm
data:
  path:
    web: data/web/*.parquet
    code: data/code/*.jsonl.zst
    books: data/books/
  weights: {web: 7, code: 2, books: 1}
  text_field: [text, content]
  split: {validation: 0.002, test: 0.002}
predictor:
  init: scratch:reference  # brings the Qwen2.5 tokenizer, a context of 1,024 and gradient checkpointing
  steps: 20000
  batch_tokens: 262144
