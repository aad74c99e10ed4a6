"""Chats: reading them, laying them out with a model's template, and training and scoring on their answers."""
