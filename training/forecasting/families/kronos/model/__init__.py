"""The tokenizer and the predictor, and their files."""
