"""The numbers that decide whether two histories are of one training, each with its reason."""

# When two curves have the same values.

TELLING_POINTS = 6
"""So many first values show that one curve is a copy of another. Trainings with one seed part sooner, or never."""
FEWEST_TELLING_DIGITS = 5
"""In all compared values together. With fewer, two trainings would match by chance."""
DIGITS_BEYOND_CHANCE = 6
"""A single value with so many digits is known again at any step."""
COARSEST_ROUNDING = 0.006
"""The most that rounding may have moved a value, as a share of it: three digits, with some room."""
FEWEST_CONTRADICTING_CURVES = 2
"""Where a row's meaning is a guess, one curve that differs may be a batch's value beside an epoch's mean."""

# Where a stretch begins. A stride is the usual distance between two of its steps.

EARLY_POINTS = 5
"""A log that begins among another's first points has started over: episodes end at other steps each time."""
MIDWAY_STRIDES = 1.5
"""A training logs its first row within a stride. One that does so later than this was under way already."""
LONGEST_GAP_STRIDES = 3
"""A job that is killed loses its last rows, so a resume may begin a little after the earlier log's end."""
LAG_ROWS = 3
"""Ranks that write to one file may be so many rows apart. Counters that are further apart are two trainings."""
MOST_JOBS_AT_ONCE = 8
"""So many may append to one file, one for each GPU of a node. More counts than that are no jobs."""
MOSTLY_KEPT = 0.5
"""A resume seldom trains most of a log again. Between neighbours, one that would do so needs more signs."""

# When a step that starts again is only the count of an epoch's batches.

SHORTEST_EPOCH = 10
"""In rows. Fewer do not show where a curve was heading."""
CLEAR_TREND = 2
"""The curve must have moved so many times as far as it does from row to row, or any value would seem to go on."""
FIRST_EPOCH_SETBACK = (-0.5, 0.3)
"""How far the next value may lie back towards the first, as a share of the way that the curve has come."""
LATER_EPOCH_SETBACK = 0.7
"""Once a log is known to count epochs, only a value near its first shows another training. Batches are noisy."""

# Times, in seconds.

RANKS_APART_SECONDS = 5
"""Ranks log each step together, and their clocks differ by less than this. Trainings side by side do not."""
LATER_JOB_SECONDS = 60
"""A file that was written so much later than another is from a later job."""
CLOCKS_APART_SECONDS = 86400
"""A log's times may have no zone, so only a day tells its training from one that a tracker has recorded."""
EDITED_LATER_SECONDS = 86400
"""Settings that are so much newer than the run's last log are not those that it ran with. A copy takes less long."""
