"""Reads `*.steplog` files, whose lines look like `10 loss=0.5 accuracy=0.9`."""

from collections import defaultdict

from runbridge import Adapter, Claim, Facts, File, FormatError, Series


class StepLog(Adapter):
    patterns = ("*.steplog",)

    def claim(self, file: File) -> Claim:
        return Claim(root=file.folder.path)

    def read(self, file: File) -> Facts:
        points = defaultdict(list)
        *lines, rest = file.read().decode(errors="replace").split("\n")
        is_held_back = bool(rest) and file.may_grow  # what follows the last line break may be half-written
        for number, line in enumerate([*lines, rest] if rest and not is_held_back else lines, 1):
            try:
                step, *pairs = line.split()
                for key, value in (pair.split("=") for pair in pairs):
                    points[key].append((int(step), float(value)))
            except ValueError:
                raise FormatError(f"line {number} is not a step followed by key=value pairs") from None
        series = [Series.of(key, *zip(*pairs, strict=True)) for key, pairs in points.items()]
        return Facts(format="steplog", series=series, growing=is_held_back)
