"""`runbridge run`: runs a command as it is, and records it. Start at `front.py`."""
