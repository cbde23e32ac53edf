"""The arrays and metadata of checkpoints."""
