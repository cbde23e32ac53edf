"""Gathers the claimed files into roots: joins neighbours, and gives each root its settings and scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from bridge.adapters import Role
from bridge.parsing import hints
from bridge.parsing.files import File
from bridge.reading import neighbours
from bridge.reading.belongings import Belongings
from bridge.reading.consoles.placing import place_consoles
from bridge.reading.entry import Entry
from bridge.reading.openings import Openings
from bridge.reading.roots import claimed_roots

DOCUMENTS = (".json", ".txt", ".yaml", ".yml")
_MOST_RECIPES = 200


class Gathering:
    def __init__(
        self,
        entries: list[Entry],
        unclaimed: list[File],
        second_look: Callable[[File], Entry | None],
        openings: Openings,
    ) -> None:
        """`second_look` is asked about those of `unclaimed` that lie near a run."""
        self._consoles = [entry for entry in entries if entry.claim.role is Role.CONSOLE]
        self.roots, self.loose = claimed_roots([entry for entry in entries if entry.claim.role is not Role.CONSOLE])
        self.ambiguous: list[Entry] = []
        self._unclaimed, self._second_look, self._openings = unclaimed, second_look, openings

    def gather(self) -> None:
        """Afterwards, `loose` has the settings that belong to no root, and `ambiguous` such checkpoints."""
        self.roots = neighbours.joined(self.roots, neighbours.at_one_place(self.roots))
        self.roots = neighbours.joined(self.roots, neighbours.sharing_points(self.roots, self._openings))
        self._attach_by_name()  # a resume is known by its settings too
        before = len(self.roots)
        for rule in (neighbours.said_to_resume, neighbours.resumed, neighbours.only_other_logs):
            self.roots = neighbours.joined(self.roots, rule(self.roots, self._openings))
        self.roots, self.ambiguous = neighbours.place_checkpoint_files(self.roots, self._openings)
        for rule in (neighbours.nested, neighbours.named_by_a_job):
            self.roots = neighbours.joined(self.roots, rule(self.roots, self._openings))
        if len(self.roots) < before:
            self._attach_by_name()
        self._attach_by_output()
        if self._consoles and (of_their_own := place_consoles(self._consoles, self.roots, self._openings)):
            self.roots += of_their_own
            self._attach_by_name()

    def _attach_by_name(self) -> None:
        belongings, loose, unclaimed = Belongings(self.roots), [], []
        for entry in self.loose:
            claimed_for = entry.claim.root if entry.claim.root != entry.file.folder.path else ""
            if root := belongings.root_of(entry.file) or belongings.only_run_in(claimed_for):
                root.entries.append(entry)
            else:
                loose.append(entry)
        checkpoints = {entry.claim.checkpoint for root in self.roots for entry in root.entries}
        for file in self._unclaimed:
            root = belongings.root_of(file) if file.folder.path not in checkpoints else None
            if root is None:
                unclaimed.append(file)
            elif taken := self._second_look(file):
                root.entries.append(taken)
        self.loose, self._unclaimed = loose, unclaimed

    def _attach_by_output(self) -> None:
        """Settings elsewhere belong to the run whose folder they alone name as their output."""
        named = neighbours.by_path_digest(self.roots)
        if not named or len(self.loose) > _MOST_RECIPES:
            return
        naming = defaultdict(list)
        for entry in self.loose + self._recipes():
            for output in set(self._openings.beginning(entry).outputs):
                naming[output].append(entry)
        taken = set()
        for output, (entry, *rivals) in naming.items():
            if not rivals and len(named.get(output, ())) == 1 and entry.file.path not in taken:
                named[output][0].entries.append(entry)
                taken.add(entry.file.path)
        self.loose = [entry for entry in self.loose if entry.file.path not in taken]

    def _recipes(self) -> list[Entry]:
        """The settings in folders such as `configs/`."""
        documents = (file for file in self._unclaimed if file.suffix in DOCUMENTS)
        files = [file for file in documents if hints.has(file.folder.name, hints.SETTINGS)]
        return list(filter(None, map(self._second_look, files))) if len(files) <= _MOST_RECIPES else []
