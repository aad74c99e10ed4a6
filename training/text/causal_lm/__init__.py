"""Pre-training and continued training of causal language models, on transformers' own classes."""
