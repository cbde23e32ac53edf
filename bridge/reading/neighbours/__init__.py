"""Joins roots that may hold one training. Which of their files really do is decided when they are read.

Each rule yields pairs of roots. Names suggest a pair; only then are files opened, and mostly just at their start.
"""

from bridge.reading.neighbours.by_nesting import named_by_a_job, nested, only_other_logs
from bridge.reading.neighbours.by_place import at_one_place
from bridge.reading.neighbours.by_points import sharing_points
from bridge.reading.neighbours.by_steps import resumed, said_to_resume
from bridge.reading.neighbours.pairs import by_path_digest, depth_below, joined, logs_below
from bridge.reading.neighbours.saved_apart import place_checkpoint_files

__all__ = [
    "at_one_place",
    "by_path_digest",
    "depth_below",
    "joined",
    "logs_below",
    "named_by_a_job",
    "nested",
    "only_other_logs",
    "place_checkpoint_files",
    "resumed",
    "said_to_resume",
    "sharing_points",
]
