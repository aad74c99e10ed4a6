"""Kronos: a tokenizer of bars, and a transformer that predicts their tokens."""
