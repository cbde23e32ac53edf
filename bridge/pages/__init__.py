"""What is written to present runs: descriptions, summary lines, a group's ranking, and the sharding and diff pages."""
