"""Console logs. `adapter.py` reads one as a stream of lines, and each `Grammar` notes what they say."""
