"""Console logs among a run's files.

`placing.py` finds each log's root. There `chaining.py` puts their jobs together into trainings, and `joining.py` gives
each training to the run that better files make of it, or else makes a run of it.
"""
