"""Kronos: a tokenizer and a predictor of price bars."""
