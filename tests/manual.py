"""Runs the commands that a page of the manual shows, in a terminal of 80 columns."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

from tests.helpers import PROJECT

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*.md")), PROJECT / "benchmarks/README.md"]
HOME = "/home/you/runbridge"
_PROGRESS = re.compile(r".*\x1b\[2K", re.DOTALL)
_TERMINAL_CODE = re.compile(r"\x1b\]8;.*?\x1b\\|\x1b\[[\d;?]*[a-zA-Z]|\r")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def transcript(page):
    """Each command, with the output that stands below it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)


def in_a_terminal(command):
    """What it prints, with the current directory as a reader's."""
    screen, end = pty.openpty()
    fcntl.ioctl(end, termios.TIOCSWINSZ, struct.pack("4H", 50, 80, 0, 0))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TERM": "xterm", "COLUMNS": "80"}
    process = subprocess.Popen(command, shell=True, stdin=end, stdout=end, stderr=end, env=env | {"PYTHONUTF8": "1"})
    os.close(end)
    chunks = []
    with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):  # a terminal ends with one
        while chunk := stream.read(4096):
            chunks.append(chunk)
    text = _TERMINAL_CODE.sub("", _PROGRESS.sub("", b"".join(chunks).decode()))
    assert process.wait() == 0, f"{command}: {text}"
    text = re.sub(
        r"(?m)^  path .*\n(?: {10,}\S.*\n)*", lambda lines: f"{lines[0][:14]}{''.join(lines[0][14:].split())}\n", text
    )
    text = text.replace(os.getcwd(), HOME).replace(sys.executable, f"{HOME}/.venv/bin/python")
    text = re.sub(r"Start the UI: \S+ -m", f"Start the UI: {HOME}/.venv/bin/python -m", text)
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())
