"""Reads bytes safely. Knows no framework."""
