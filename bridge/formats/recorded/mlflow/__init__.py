"""MLflow's file stores and SQLite databases, read without it and never written. Start at `stores.py`."""
