"""Reads single keys from the terminal, changing its mode only while a prompt is shown."""

import os
import select
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Indexes into the list that termios.tcgetattr returns.
_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6
_LONGEST_LINE = 4096


class Keyboard:
    """Reading raises EOFError once the terminal is gone."""

    def __init__(self) -> None:
        self._fd = sys.stdin.fileno()
        self._saved_modes: list[int | list[bytes | int]] | None = None

    @staticmethod
    def is_present() -> bool:
        return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))

    @property
    def in_foreground(self) -> bool:
        """Whether this process is in the foreground.

        A background job that touches the terminal is suspended, which would stop a gateway that
        runs in the same process.
        """
        try:
            return os.tcgetpgrp(self._fd) == os.getpgrp()
        except OSError:
            # It is not the controlling terminal, so job control does not apply.
            return True

    @contextmanager
    def taken(self) -> Iterator[None]:
        try:
            self._saved_modes = termios.tcgetattr(self._fd)
            yield
        except (termios.error, OSError) as error:
            raise EOFError from error
        finally:
            self._release()

    def _release(self) -> None:
        """Restores the terminal and discards unread input, so that the shell does not run it."""
        saved, self._saved_modes = self._saved_modes, None
        if saved is not None and self.in_foreground:
            with suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSAFLUSH, saved)

    def keys(self, timeout_s: float) -> str | None:
        """One burst of input: a key, an escape sequence or a paste. None on a timeout."""
        return self._read(timeout_s, by_line=False)

    def line(self, timeout_s: float) -> str | None:
        return self._read(timeout_s, by_line=True)

    def _read(self, timeout_s: float, *, by_line: bool) -> str | None:
        if self._saved_modes is None or not self.in_foreground:
            select.select([], [], [], timeout_s)
            return None
        # Set on every read, since a shell resets the terminal when the job is suspended.
        self._set_mode(by_line)
        if not select.select([self._fd], [], [], timeout_s)[0] or not self.in_foreground:
            return None
        typed = os.read(self._fd, _LONGEST_LINE)
        if not typed and not by_line:
            raise EOFError
        return typed.decode(errors="replace")

    def _set_mode(self, by_line: bool) -> None:
        modes, editing = termios.tcgetattr(self._fd), termios.ICANON | termios.ECHO
        if by_line:
            modes[_LOCAL_MODES] |= editing
        else:
            modes[_LOCAL_MODES] &= ~editing
            modes[_CONTROL_CHARACTERS][termios.VMIN] = 1
            modes[_CONTROL_CHARACTERS][termios.VTIME] = 0
        termios.tcsetattr(self._fd, termios.TCSANOW, modes)
