"""Reads a pickle as data.

This interprets the opcodes itself, over `pickletools.genops`. A `pickle.Unpickler` with an inert `find_class` runs
nothing either, but a few crafted bytes make it allocate gigabytes for its memo or overflow the stack in a hash.
"""

from __future__ import annotations

import errno
import io
import pickletools
import zipfile
import zlib
from typing import IO, Any

from bridge.errors import CutShortError, FormatError
from bridge.parsing import limits
from bridge.parsing.files import File, check_present
from bridge.parsing.inert import Inert

_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(
    op.name for op in pickletools.opcodes if op.arg and not op.stack_before and len(op.stack_after) == 1
) - {"GET", "BINGET", "LONG_BINGET", "GLOBAL", "EXT1", "EXT2", "EXT4"}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def load(data: bytes, limit: int) -> Any:
    """Takes a plain pickle, or either format of `torch.save`. `limit` caps the unpacked size."""
    is_zip = data.startswith(b"PK")
    stream = io.BytesIO(_unzipped(io.BytesIO(data), len(data), limit) if is_zip else data)
    try:
        value = _Machine().run(stream)
        if isinstance(value, int) and value == _LEGACY_TORCH_MAGIC:
            _protocol, _system, value = (_Machine().run(stream) for _ in range(3))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        if data.startswith(b"\x80") and stream.tell() >= len(data):
            raise CutShortError("the pickle is cut short") from None
        raise FormatError(f"not a readable pickle ({str(error)[:80]})") from None
    return value


def load_without_weights(file: File) -> Any:
    """For what `torch.save` wrote, of any size. Its tensors' numbers lie behind the pickle, and are not read."""
    limit = limits.CHECKPOINT_PICKLE_BYTES
    with file.open() as stream:
        check_present(start := stream.read(64))
        data = _unzipped(stream, file.size, limit) if start.startswith(b"PK") else start + stream.read(limit)
    return load(data, limit)


def _unzipped(packed: IO[bytes], size: int, limit: int) -> bytes:
    packed.seek(max(size - 1024, 0))
    if b"PK\x05\x06" not in packed.read(1024):
        raise CutShortError("the zip archive is cut short")
    try:
        with zipfile.ZipFile(packed) as archive:
            member = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
            if member is None:
                raise FormatError("the zip archive has no data.pkl")
            with archive.open(member) as stream:
                unpacked = stream.read(limit + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault, not the file's
            raise
        raise FormatError(f"damaged zip archive ({error})") from None
    limits.check(len(unpacked), limit, "unpacked size")
    return unpacked


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, stream: io.BytesIO) -> Any:
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name in _LITERALS:
                self.stack.append(argument)
            else:
                self.step(opcode.name, argument)
        return self.stack.pop()

    def taken(self, number: int) -> list[Any]:
        return [self.stack.pop() for _ in range(number)][::-1]

    def marked(self) -> list[Any]:
        return self.taken(len(self.stack) - self.marks.pop())

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self.memo[argument])
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[argument] = stack[-1]
            case "MARK":
                self.marks.append(len(stack))
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[name])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self.taken(_TUPLES[name])))
            case "TUPLE":
                stack.append(tuple(self.marked()))
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_SET":
                stack.append(Inert("builtins.set", ()))
            case "LIST":
                stack.append(self.marked())
            case "FROZENSET":
                stack.append(Inert("builtins.frozenset", (self.marked(),)))
            case "DICT":
                stack.append(_with_entries({}, self.marked()))
            case "SETITEM" | "SETITEMS":
                items = self.taken(2) if name == "SETITEM" else self.marked()
                _with_entries(stack[-1].entries if isinstance(stack[-1], Inert) else stack[-1], items)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self.taken(1) if name == "APPEND" else self.marked()
                (stack[-1].elements if isinstance(stack[-1], Inert) else stack[-1]).extend(items)
            case "GLOBAL":
                stack.append(Inert(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Inert(".".join(self.taken(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                target, args, *_ = self.taken(3 if name == "NEWOBJ_EX" else 2)
                stack.append(Inert(target.name, args if isinstance(args, tuple) else ()))
            case "INST":
                stack.append(Inert(argument.replace(" ", "."), tuple(self.marked())))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "BINPERSID":
                stack[-1] = Inert("torch.Storage", elements=[stack[-1]])
            case "POP":
                stack.pop()
            case "POP_MARK":
                self.marked()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"unsupported opcode {name}")


def _with_entries(target: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    for key, value in zip(items[0::2], items[1::2], strict=True):
        # Hashing a tuple walks all that it holds, so it is wrapped in something that hashes by identity.
        target[Inert("builtins.tuple", (key,)) if isinstance(key, tuple) else key] = value
    return target
