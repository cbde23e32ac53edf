"""From folders to whole, redacted runs. Knows no format."""
