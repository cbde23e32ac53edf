"""Makes an archive a folder, and a compressed file the file that it holds."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bridge.formats import recorded
from bridge.parsing import file_names, limits, packed
from bridge.parsing.files import File, Folder, parent_of, upwards
from bridge.scan.roots import Root

_SHOWS_A_TRAINING = re.compile(rb"(?i)loss|accura|reward|epoch|step|brain\.Event")
_ALWAYS_OPENED_BYTES = 64 << 10


def is_worth_unpacking(file: File) -> bool:
    """A data set's shard is known by its first lines. Not where the same file lies beside it."""
    if packed.is_archive(file.name):
        return True
    if file.stem in file.folder.names or not file_names.may_hold_training_data(file.stem):
        return False
    is_a_log = file.size < _ALWAYS_OPENED_BYTES or re.search(r"\.(log|out|err)\b", file.name)
    return bool(is_a_log or _SHOWS_A_TRAINING.search(packed.beginning_of(file)[:4096]))


def files_in(archive: File, enters: Callable[[str], bool], on_store: Callable[[Folder], None]) -> Iterator[File]:
    """`enters` is asked about each path in it. Raises FormatError."""
    members = packed.members_of(archive)
    source = replace(archive, folder=Folder(archive.folder.path), parsed_cache=None)

    def file_of(member: packed.Member, path: str, folder: Folder) -> File:
        opener = partial(packed.open_member, source, member.name)
        return File(path, folder, member.size, member.modified, f"{archive.stamp} {member.size}", opener=opener)

    if not packed.is_archive(archive.name):
        yield replace(file_of(members[0], archive.path, archive.folder), unpacked_name=archive.stem)
        return
    by_path = {f"{archive.path}/{member.name}": member for member in members}
    names = defaultdict(set)
    for path in dict.fromkeys(link for file in by_path for link in upwards(file, archive.path)):
        if path.count("/", len(archive.path)) <= limits.FOLDER_DEPTH and enters(path):
            names[parent_of(path)].add(posixpath.basename(path))
    folders = {archive.folder.path: archive.folder}
    for path in sorted(names):
        above = folders.get(parent_of(path))
        if above and (path == archive.path or posixpath.basename(path) in above.names):
            folder = Folder(path, frozenset(names[path]), above, packed={})
            if recorded.is_store(folder):
                on_store(folder)
                continue
            folders[path] = folder
            inner = {name: by_path[one] for name in sorted(names[path]) if (one := f"{path}/{name}") in by_path}
            assert folder.packed is not None
            folder.packed.update({name: file_of(member, f"{path}/{name}", folder) for name, member in inner.items()})
            yield from folder.packed.values()


def copies_among(roots: list[Root]) -> list[Root]:
    """The roots in archives whose logs also lie unpacked, or in another archive, as far as they go or further."""
    if not any(entry.file.opener for root in roots for entry in root.entries):
        return []
    logs = {root: [entry.file for entry in root.histories or root.consoles or root.entries] for root in roots}
    by_name = defaultdict(list)
    for root, files in logs.items():
        for file in files:
            by_name[file.name].append((root, file))
    copies: list[Root] = []
    for root in sorted(roots, key=lambda root: sum(file.size for file in logs[root])):
        if logs[root] and all(
            file.opener
            and any(one is not root and one not in copies and _begins(other, file) for one, other in by_name[file.name])
            for file in logs[root]
        ):
            copies.append(root)
    return copies


def _begins(whole: File, part: File) -> bool:
    """Whether they agree at the start and at the end of `part`."""
    end = max(part.size - 4096, 0)
    try:
        return part.size <= whole.size and all(
            whole.part(at, min(4096, part.size)) == part.part(at, 4096) for at in (0, end)
        )
    except OSError:
        return False
