"""The tags that runbridge keeps on a tracker's run. docs/stored-formats.md describes them."""

from bridge.model.redaction.release_1 import without_password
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
SUPERSEDED_TAG = "runbridge.superseded_by"
NOTES_TAG = "runbridge.notes"
FORMATS_TAG = "runbridge.formats"
GROUP_TAG = "runbridge.group"
EDITS_TAG = "runbridge.edits"
CHANGED_PREFIX = "runbridge.changed."
IDENTITY_TAGS = (SENT_TAG, STATE_TAG, LOCATION_TAG, PATH_TAG, FORMAT_TAG)
"""They are stored by the call that creates a run."""


def location_of(path: str) -> str:
    """Takes the path before redaction, as two paths may be redacted alike. A URL's password does not count."""
    return digest(without_password(path))
