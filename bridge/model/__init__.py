"""What a training run is, whatever wrote it and wherever it goes."""

from bridge.model.attachment import Attachment
from bridge.model.ending import Exit, Status
from bridge.model.run import Facts, Group, Hardware, Ignored, Param, Run, Tag
from bridge.model.series import Precision, Series
from bridge.model.sharding import Array, Sharding

__all__ = [
    "Array",
    "Attachment",
    "Exit",
    "Facts",
    "Group",
    "Hardware",
    "Ignored",
    "Param",
    "Precision",
    "Run",
    "Series",
    "Sharding",
    "Status",
    "Tag",
]
