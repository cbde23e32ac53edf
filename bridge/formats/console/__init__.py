"""Console logs. `reader.py` hands each line to a `Grammar`, which notes what it says in the log's `Transcript`."""
