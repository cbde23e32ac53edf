"""From paths to roots: the files that may make runs at one location. It reads little of them, and knows no format."""
