"""`runbridge ui`: MLflow's own UI on a folder. Start at `viewing.py`."""
