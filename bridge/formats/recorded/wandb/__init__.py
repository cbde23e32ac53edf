"""The run folders of W&B's SDK, read without it. Start at `folders.py`."""
