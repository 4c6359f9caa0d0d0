"""The `callgate` command on a real pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import contextmanager

from tests.support.gateway import CALLGATE, eventually


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (50, 120))
        self.unread = b""
        # All that was printed, with its colours.
        self.raw = b""

    def press(self, keys):
        os.write(self.ours, keys.encode())

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            piece = os.read(self.ours, 65536)
            self.unread += piece
            self.raw += piece
        self.unread = re.sub(rb"\x1b\[[0-9;]*m", b"", self.unread)
        return self.unread

    def has_exited(self):
        self.read()  # A program cannot exit while its output has nowhere to go.
        return self.process.poll() is not None

    def until(self, text):
        """What was printed since the last look, up to this text."""
        eventually(lambda: text.encode() in self.read())
        seen, _, self.unread = self.unread.partition(text.encode())
        return seen.decode()

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.theirs)[3] & termios.ECHO)


@contextmanager
def in_terminal(gateway, *arguments, **variables):
    terminal = Terminal()
    terminal.process = subprocess.Popen(
        [CALLGATE, *arguments],
        cwd=gateway.folder,
        env={
            **gateway.env,
            "CALLGATE_STATE_DIR": str(gateway.state_dir),
            "COLUMNS": "120",
            **variables,
        },
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs),
    )
    try:
        yield terminal
    finally:
        terminal.process.terminate()
        eventually(terminal.has_exited)
        os.close(terminal.ours)
        os.close(terminal.theirs)
