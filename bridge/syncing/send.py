"""Carries a plan out, in the order that makes an interruption at any moment harmless.

Before a write, the run is marked as pending. Afterwards a digest of what was sent replaces the mark. A sync that finds
the mark first reads back what has arrived. Without a mark, it just appends to a run that has only grown.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from bridge.errors import FileStoreError, FormatError, KeyDeletedError, KeyTakenError, TerminalError, TransientError
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.state import state_of
from bridge.model import Attachment
from bridge.model.own_tags import EDITS_TAG, IDENTITY_TAGS, LOCATION_TAG, RETIRED_TAG
from bridge.model.recording import JOB_TYPE_TAG
from bridge.model.taken_back import FILE_NAME
from bridge.sinks import NewRun, RemoteRun, Sink, Update
from bridge.support.words import cause_of
from bridge.syncing import turns
from bridge.syncing.mend import Way
from bridge.syncing.plan import Plan

_BATCH_BYTES, _BATCH_ITEMS = 8 << 20, 1000


def create(
    listing: Listing, disk: DiskRun, plan: Plan, keys: Iterable[str], known: Collection[str], force: bool
) -> RemoteRun:
    """Takes the first free key. `known` are the ids of other runs. Raises KeyDeletedError for a deleted run."""
    assert plan.update
    sink, run, update = listing.sink, disk.run, plan.update
    source = (run.recording and run.recording.program) or run.path
    job_type = str(run.tags.get(JOB_TYPE_TAG, "")) or None
    for key in keys:
        plan.before.key = plan.after.key = key
        tags = {name: value for name, value in plan.opening_tags().items() if _is_needed_at_once(name) and value}
        tags |= turns.mark(sink, is_writing=True)
        new = NewRun(
            key, run.name, update.started, tags, source, run.owner, update.status, plan.points, update.group, job_type
        )
        try:
            created = sink.create(listing.collection, new)
            break
        except KeyDeletedError:
            if not force:
                raise
        except KeyTakenError:
            # The next key would double the run, unless this one is seen to be another folder's.
            other = sink.get_run(listing.collection, key)
            if other is None:
                raise TransientError(f"the id {key} is taken by a run that cannot be read yet") from None
            if other.tags.get(LOCATION_TAG) == disk.location:
                listing.expect(disk.location, key)
                raise TransientError("another sync has just created this run") from None
    else:
        raise TerminalError("each id for this run is taken by another; send it to another --project")
    if not sink.limits.key_is_id and not sink.limits.lock_file:
        _yield_to_rival(listing, created, disk, known)
    listing.expect(disk.location, created.id)
    # The tags that name renamed keys go ahead of the points, as in any other write.
    if others := {name: value for name, value in plan.marks.items() if not _is_needed_at_once(name)}:
        if sink.limits.tags_are_params:
            update.tags |= others
        else:
            sink.set_tags(created, others)
    return created


def _is_needed_at_once(tag: str) -> bool:
    """Another sync may take over at any moment, and must know the run and what not to send to it."""
    return tag in IDENTITY_TAGS or tag.startswith(EDITS_TAG)


def _yield_to_rival(listing: Listing, created: RemoteRun, disk: DiskRun, known: Collection[str]) -> None:
    """Another machine may have created the same run meanwhile. Neither can tell who was first, so both withdraw."""
    mine = state_of(created)
    for other in listing.search(disk.location):
        is_a_rival = (
            other.id != created.id and other.id not in known and not other.deleted and RETIRED_TAG not in other.tags
        )
        theirs = state_of(other) if is_a_rival else None
        if mine and theirs and theirs.key == mine.key:
            listing.sink.set_tags(created, dict.fromkeys(created.tags.keys() & IDENTITY_TAGS))
            listing.sink.delete(created)
            raise TransientError("another machine is creating the same run")


def write(sink: Sink, run: RemoteRun, plan: Plan, progress: Callable[[int], None], is_new: bool) -> RemoteRun:
    """Returns the run with its final state."""
    if not is_new:
        turns.take_turn(sink, run, plan.opening_tags())
    if plan.update:
        _save_wrong_points(sink, run, plan, plan.update)
        _append(sink, run, plan, progress)
    if plan.mend.way is Way.IN_PLACE:
        sink.take_back(run, plan.mend.going, plan.mend.staying)
    final = plan.after.as_tags()
    sink.set_tags(run, turns.mark(sink, is_writing=False) | final)
    return replace(run, tags=final)


def _save_wrong_points(sink: Sink, run: RemoteRun, plan: Plan, update: Update) -> None:
    """Before the right points are sent, after which the wrong ones might no longer be told from them."""
    if plan.mend.file is None:
        return
    only_the_file = Update(update.status, update.started, update.ended, step_keys=update.step_keys)
    try:
        sink.append(run, replace(only_the_file, files={FILE_NAME: plan.mend.file}), lambda points: None)
    except FileStoreError as error:
        plan.mend.give_up(str(error))
        plan.after.taken_back = plan.before.taken_back
        plan.mend.record_in(plan.after, update)


def _append(sink: Sink, run: RemoteRun, plan: Plan, progress: Callable[[int], None]) -> None:
    assert plan.update
    first = update = plan.update
    try:
        for batch in _attachment_batches(plan):
            sink.append(run, replace(update, attachments=batch), progress)
            progress(0)  # lets an interrupted command stop between batches
            update = Update(first.status, first.started, first.ended, step_keys=first.step_keys, repairs=first.repairs)
    except FileStoreError as error:
        if update.files:
            plan.leave_out_files(str(error))
        if plan.attachments:
            plan.leave_out_attachments(plan.attachments, str(error))


def _attachment_batches(plan: Plan) -> Iterator[list[Attachment]]:
    """Small attachments are read into memory, a batch at a time. A large file stays on disk, and is a batch of its own.

    There is at least one batch, which may be empty.
    """
    batch, size, unread = list[Attachment](), 0, defaultdict(list)
    for one in plan.attachments:
        if len(batch) == _BATCH_ITEMS or (batch and size + one.size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        try:
            if one.on_disk and one.size > _BATCH_BYTES:
                with one.on_disk() as path:
                    yield [replace(one, local_path=path, read=path.read_bytes, on_disk=None)]
            else:
                batch.append(one.in_memory())
                size += one.size
        except (OSError, FormatError) as error:
            unread[cause_of(error)].append(one)
    for cause, attachments in unread.items():
        plan.leave_out_attachments(attachments, cause)
    if batch or not plan.attachments or unread:
        yield batch
