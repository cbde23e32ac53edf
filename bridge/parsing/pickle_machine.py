"""Interprets a pickle's opcodes, and builds nothing but plain data and stand-ins.

A `pickle.Unpickler` with an inert `find_class` runs nothing either, but a few crafted bytes make it allocate gigabytes
for its memo or overflow the stack in a hash.
"""

from __future__ import annotations

import io
import pickletools
import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.parsing.inert import Inert, Slim

_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(
    op.name for op in pickletools.opcodes if op.arg and not op.stack_before and len(op.stack_after) == 1
) - {"GET", "BINGET", "LONG_BINGET", "GLOBAL", "EXT1", "EXT2", "EXT4"}
_LONG_BINGET = ord("j")
_SCAN_BYTES = 1 << 20

# Two sequences of opcodes make up most of a checkpoint's metadata. Each is interpreted in one go, unless the pickle
# later recalls an object that the sequence memoises.
_NEW_OBJECT = b"\x81\x94}\x94("
"""After EMPTY_TUPLE: NEWOBJ, an EMPTY_DICT for its state, and a MARK."""
_INT = rb"(?:K.|M..|J....)"
_CALL_WITH_SIZES = re.compile(rb"%b(?:\x85|%b(?:\x86|%b\x87))\x94\x85\x94R\x94" % (3 * (_INT,)), re.DOTALL).match
"""As in `torch.Size((32, 16))`."""


class Machine:
    def __init__(self, data: bytes, slim: Mapping[str, type[Slim]]) -> None:
        """`slim` gives the stand-in for a class, by the class's full name."""
        self._data, self._slim = data, slim
        self.stream = io.BytesIO(data)
        self._recalled = _maybe_recalled(data)
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        """Reads one pickle. A checkpoint's metadata has tens of millions of opcodes, so the common ones are inline."""
        self.stack, self.marks, self.memo = [], [], {}
        stack, marks, memo, data, at = self.stack, self.marks, self.memo, self._data, self.stream.tell()
        push, signed, unsigned = stack.append, struct.Struct("<i").unpack_from, struct.Struct("<I").unpack_from
        recalled, memoised = iter(self._recalled), 0
        next_recalled = next(recalled)
        try:
            while True:
                code, at = data[at], at + 1
                if code == 0x68:  # BINGET
                    push(memo[data[at]])
                    at += 1
                elif code == 0x6A:  # LONG_BINGET
                    push(memo[unsigned(data, at)[0]])
                    at += 4
                elif 0x4A <= code <= 0x4D and code != 0x4C:  # BININT, BININT1, BININT2
                    if memoised + 3 <= next_recalled and (phrase := _CALL_WITH_SIZES(data, at - 1)):
                        stack[-1] = self.called(stack[-1].name, _sizes_in(phrase[0]))
                        at, memoised = phrase.end(), memoised + 3
                    elif code == 0x4B:
                        push(data[at])
                        at += 1
                    elif code == 0x4D:
                        push(data[at] | data[at + 1] << 8)
                        at += 2
                    else:
                        push(signed(data, at)[0])
                        at += 4
                elif code == 0x29 and memoised + 2 <= next_recalled and data[at : at + 5] == _NEW_OBJECT:
                    stack[-1] = self.called(stack[-1].name, ())
                    push({})
                    marks.append(len(stack))
                    at, memoised = at + 5, memoised + 2
                elif code == 0x75:  # SETITEMS
                    self.set_items(self.pop_to_mark())
                elif code == 0x62:  # BUILD
                    state = stack.pop()
                    stack[-1].state = state
                elif code == 0x94:  # MEMOIZE
                    if memoised == next_recalled:
                        memo[memoised], next_recalled = stack[-1], next(recalled)
                    memoised += 1
                elif code == 0x8C:  # SHORT_BINUNICODE
                    start, at = at + 1, at + 1 + data[at]
                    push(data[start:at].decode(errors="surrogatepass"))
                elif 0x85 <= code <= 0x87:  # TUPLE1, TUPLE2, TUPLE3
                    push(tuple(self.pop(code - 0x84)))
                elif code in (0x52, 0x81):  # REDUCE, NEWOBJ
                    args = stack.pop()
                    stack[-1] = self.called(stack[-1].name, args)
                elif code == 0x2E:  # STOP
                    return stack.pop()
                else:
                    at = self.step_at(code, at)
        except struct.error:
            at = len(data)
            raise ValueError("a number is cut short") from None
        finally:
            self.stream.seek(max(at, self.stream.tell()))

    def step_at(self, code: int, at: int) -> int:
        """Interprets one of the rarer opcodes. Returns where the next one is."""
        if code not in _OPCODES:
            raise ValueError(f"unknown opcode {code:#x} at byte {at - 1}")
        self.stream.seek(at)
        opcode = _OPCODES[code]
        argument = opcode.arg and opcode.arg.reader(self.stream)
        if opcode.name in _LITERALS:
            self.stack.append(argument)
        else:
            self.step(opcode.name, argument)
        return self.stream.tell()

    def called(self, name: str, args: Any) -> Any:
        if slim := self._slim.get(name):
            return slim.of_call(args)
        return Inert(name, args if isinstance(args, tuple) else ())

    def pop(self, number: int) -> list[Any]:
        if len(self.stack) < number:
            raise ValueError("the stack is empty")
        items, self.stack[-number:] = self.stack[-number:], ()
        return items

    def pop_to_mark(self) -> list[Any]:
        start = self.marks.pop()
        items, self.stack[start:] = self.stack[start:], ()
        return items

    def set_items(self, items: list[Any]) -> None:
        target = self.stack[-1].entries if isinstance(self.stack[-1], Inert) else self.stack[-1]
        for at in range(0, len(items), 2):
            # Hashing a tuple walks all that it holds, so it is wrapped in something that hashes by identity.
            key = items[at]
            target[Inert("builtins.tuple", (key,)) if type(key) is tuple else key] = items[at + 1]

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "GET":
                stack.append(self.memo[argument])
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[argument] = stack[-1]
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[name])
            case "MARK":
                self.marks.append(len(stack))
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE":
                stack.append(tuple(self.pop_to_mark()))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_SET":
                stack.append(Inert("builtins.set", ()))
            case "LIST":
                stack.append(self.pop_to_mark())
            case "FROZENSET":
                stack.append(Inert("builtins.frozenset", (self.pop_to_mark(),)))
            case "DICT":
                items = self.pop_to_mark()
                stack.append({})
                self.set_items(items)
            case "SETITEM":
                self.set_items(self.pop(2))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self.pop(1) if name == "APPEND" else self.pop_to_mark()
                (stack[-1].elements if isinstance(stack[-1], Inert) else stack[-1]).extend(items)
            case "GLOBAL":
                stack.append(Inert(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Inert(".".join(self.pop(2))))
            case "NEWOBJ_EX":
                target, args, _ = self.pop(3)
                stack.append(self.called(target.name, args))
            case "INST":
                stack.append(Inert(argument.replace(" ", "."), tuple(self.pop_to_mark())))
            case "BINPERSID":
                stack[-1] = Inert("torch.Storage", elements=[stack[-1]])
            case "POP":
                stack.pop()
            case "POP_MARK":
                self.pop_to_mark()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME":
                pass
            case _:
                raise ValueError(f"unsupported opcode {name}")


@lru_cache(maxsize=1 << 14)
def _sizes_in(phrase: bytes) -> tuple[tuple[int, ...]]:
    opcodes = pickletools.genops(phrase + b".")
    return (tuple(size for _, size, _ in opcodes if isinstance(size, int)),)


def _maybe_recalled(data: bytes) -> list[int]:
    """The memo numbers that may be recalled, in order, and a last one that is never reached.

    A pickle memoises every object but recalls few, so only these are kept: all that BINGET can reach, and each number
    that follows a byte which may be LONG_BINGET.
    """
    found, every = set(range(256)), np.frombuffer(data, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        at = start + np.flatnonzero(every[start : min(start + _SCAN_BYTES, max(len(data) - 4, 0))] == _LONG_BINGET)
        numbers = every[at[:, None] + np.arange(1, 5)].view("<u4")
        found.update(numbers[numbers < len(data)].tolist())
    return [*sorted(found), len(data) + 256]
