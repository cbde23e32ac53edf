"""Hooks for training frameworks. Import the one for yours: `huggingface` or `lightning`."""
