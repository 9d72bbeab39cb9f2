"""Whole jobs on models from transformers: embedding, translating, transcribing and chatting."""
