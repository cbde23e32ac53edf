"""The most that runbridge reads.

A file past a limit is refused with a message that names it, and the run's other files are still read. Of a single entry
or step that is too large, only that one is left out.

To recognise a file, runbridge reads its first HEAD_BYTES, or LINE_BYTES of a table with a longer first line. It reads
all of a file that is named like a console log. Of another text that begins like a program's output, or has a printed
loss in its first 4 MiB, it reads CONSOLE_LOOK_BYTES and the last MiB.
"""

from typing import NamedTuple

from bridge.errors import FormatError

MIB = 1 << 20

HEAD_BYTES = 32_768
LINE_BYTES = 1 * MIB
CONSOLE_LINE_CHARS = 65_536
CONSOLE_LOOK_BYTES = 16 * MIB
CONSOLE_JOBS = 1000
CONSOLE_ROW_KINDS = 1000
LOG_BYTES = 1024 * MIB
SETTINGS_BYTES = 32 * MIB
NOTEBOOK_BYTES = 256 * MIB
HISTORY_BYTES = 32 * MIB
HISTORY_VALUES = 2_000_000
TRIALS = 10_000
ARCHIVE_LOOK_MEMBERS = 1000
ARCHIVE_MEMBERS = 100_000
YAML_BYTES = 2 * MIB
ARGUMENTS_PICKLE_BYTES = 4 * MIB
CHECKPOINT_PICKLE_BYTES = 32 * MIB
METADATA_BYTES = 256 * MIB
DISTRIBUTED_METADATA_BYTES = 512 * MIB
SAFETENSORS_HEADER_BYTES = 100 * MIB
EVENT_RECORD_BYTES = 256 * MIB
NESTING = 64
FOLDER_DEPTH = 100
PARAMS = 20_000
VALUES = 500_000
PARAM_TEXT_BYTES = 64 * MIB
METRIC_KEYS = 20_000
DEVICES = 1 << 20
STEP = 1 << 53


class Budget(NamedTuple):
    files: int
    bytes: int
    bytes_each: int


# What one run may have attached.
MEDIA_ITEMS = 50_000
MEDIA_BYTES = 4096 * MIB
TEXT_BYTES = 32 * MIB
TABLE_ROWS = 10_000
LOG_TAIL_BYTES = 256 << 10
EDITED_LOG_BYTES = 100 * MIB
AUTO_FILES = Budget(200, 100 * MIB, 10 * MIB)
NAMED_FILES = Budget(1000, 1024 * MIB, 100 * MIB)

# The search for secrets.
SECRETS_LOOK_BYTES = 1 * MIB
ARCHIVE_DEPTH = 4

# Of one archive, which is read or searched.
UNPACKED_BYTES = 1024 * MIB
UNPACKED_RATIO = 200

PAST = "past the limit of"


def past(limit: int, what: str) -> str:
    shown = f"{limit // MIB:,} MiB" if what.endswith("size") else f"{limit:,}"
    return f"{PAST} {shown} on {what}"


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise FormatError(past(limit, what))
