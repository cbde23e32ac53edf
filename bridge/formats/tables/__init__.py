"""Logs that are rows: CSV, TSV, JSON Lines and JSON."""
