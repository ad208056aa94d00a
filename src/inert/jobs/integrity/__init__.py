"""Prove that a model's files are intact: hash, verify and sign them."""
