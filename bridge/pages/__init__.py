"""What is written to present a run: its description, its summary line, the sharding page and the table of arrays."""
