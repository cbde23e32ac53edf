"""From a root's files to whole, redacted runs. Knows no format."""
