"""The tags that runbridge keeps on a tracker's run.

On W&B they are keys of `config`, with `runbridge.started`, `.ended` and `.step_keys` besides, and with a copy of the
location in `runbridge_location`, since its filters read a dot as nesting.

`runbridge.renamed.<name>`, `.renamed_param.<name>` and `.renamed_tag.<name>` have the original of a renamed key, or
`OLD as NEW` after `--rename`. Where a tracker limits the number of tags, each kind takes a tenth at most.

A group's parent run has `runbridge.group`, `.made_on`, `.ended` and `.ranked`: its name, the machine that made it, its
last member's end, and a digest of the ranking that was sent. A logged model is found again by `runbridge.model`.
"""

import re

from bridge.support.digests import digest

OWN_PREFIX = "runbridge."
LOCATION_TAG = "runbridge.location"
"""Holds hex digits only, so it is safe in any search filter."""
FORMAT_TAG = "runbridge.format"
STATE_TAG = "runbridge.state"
SENT_TAG = "runbridge.sent"
STATUS_TAG = "runbridge.status"
PATH_TAG = "runbridge.path"
FORMER_PATHS_TAG = "runbridge.former_paths"
"""A JSON list."""
SUPERSEDED_TAG = "runbridge.superseded_by"
"""The id of the run that overwrote this one's folder, replaced it, or of which it turned out to be a part."""
RETIRED_TAG = "runbridge.retired"
"""On a run that another has replaced: the experiment or project of that one, which SUPERSEDED_TAG names."""
REPLACES_TAG = "runbridge.replaces"
UNFINISHED_TAG = "runbridge.unfinished"
"""On a run that is being made to replace another."""
RESENDING_TAG = "runbridge.resending_to"
"""On a run that `resend` has begun to replace: the experiment or project of the new one."""
RETRACTED_TAG = "runbridge.retracted"
WRITER_PREFIX = "runbridge.writer."
"""With a machine's name: when it began to write, or that it is done. A SQLite file has a lock instead."""
LEDGER_TAG = "runbridge.ledger"
NOTES_TAG = "runbridge.notes"
FORMATS_TAG = "runbridge.formats"
GROUP_TAG = "runbridge.group"
STANDING_TAG = "runbridge.standing"
"""On a member of a group: what its parent's ranking needs."""
ANCESTOR_TAG, ANCESTOR_ID_TAG = "runbridge.started_from", "runbridge.started_from_id"
"""Where the run is that this one started from; and, once that has been found, its id."""
EDITS_TAG = "runbridge.edits"
"""A JSON list, which goes on in `_2` and so on: a text is a drop, and a pair a rename."""
CHANGED_PREFIX = "runbridge.changed."
IDENTITY_TAGS = (SENT_TAG, STATE_TAG, LOCATION_TAG, PATH_TAG, FORMAT_TAG, REPLACES_TAG, UNFINISHED_TAG)
"""They are stored by the call that creates a run."""

_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)")


def without_password(path: str) -> str:
    """For a digest that a tracker stores, so the result must never change."""
    return _URL_PASSWORD.sub(r"\1[redacted]", path)


def location_of(path: str) -> str:
    """Takes the path before redaction, as two paths may be redacted alike. A URL's password does not count."""
    return digest(without_password(path))
