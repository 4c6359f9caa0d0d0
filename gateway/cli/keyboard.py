"""Single keys from the terminal, taken only while a question is on it."""

import os
import select
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6
_LONGEST_LINE = 4096


class Keyboard:
    """Reading raises EOFError once the terminal is gone."""

    def __init__(self) -> None:
        self._fd = sys.stdin.fileno()
        self._usual: list[int | list[bytes | int]] | None = None

    @staticmethod
    def is_present() -> bool:
        return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))

    @property
    def is_ours(self) -> bool:
        """A background job that touched the terminal would be stopped, and a gateway with it."""
        try:
            return os.tcgetpgrp(self._fd) == os.getpgrp()
        except OSError:
            # It is not the controlling terminal, so job control does not apply.
            return True

    @contextmanager
    def taken(self) -> Iterator[None]:
        try:
            self._usual = termios.tcgetattr(self._fd)
            yield
        except (termios.error, OSError) as error:
            raise EOFError from error
        finally:
            self._release()

    def _release(self) -> None:
        """What was typed and not read goes too, so that the shell does not run it."""
        usual, self._usual = self._usual, None
        if usual is not None and self.is_ours:
            with suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSAFLUSH, usual)

    def keys(self, timeout_s: float) -> str | None:
        """What was typed at once: a key, the sequence for a special one, or a paste."""
        return self._read(timeout_s, by_line=False)

    def line(self, timeout_s: float) -> str | None:
        return self._read(timeout_s, by_line=True)

    def _read(self, timeout_s: float, *, by_line: bool) -> str | None:
        if self._usual is None or not self.is_ours:
            select.select([], [], [], timeout_s)
            return None
        # Each time, since a shell resets the terminal when the job is suspended.
        self._set_mode(by_line)
        if not select.select([self._fd], [], [], timeout_s)[0] or not self.is_ours:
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
