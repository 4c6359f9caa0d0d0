"""Sends long output through the user's pager, as git does."""

import io
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable


def page(lines: Iterable[str], *, use_pager: bool) -> None:
    """`lines` are already safe for a terminal."""
    text = "".join(f"{line}\n" for line in lines)
    pager = os.environ.get("PAGER", "less" if shutil.which("less") else "").strip()
    if not (text and use_pager and sys.stdout.isatty()) or pager in ("", "cat"):
        write(text)
        return
    # Less then quits if the text fits the screen, passes colours on, and leaves the text there.
    env = {"LESS": "FRX", "LV": "-c", **os.environ}
    with subprocess.Popen(["/bin/sh", "-c", pager], stdin=subprocess.PIPE, env=env) as process:
        # Ctrl-C is the pager's. Leaving before it does would leave the terminal in its mode.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            process.communicate(text.encode())
        finally:
            signal.signal(signal.SIGINT, handler)
    if process.returncode in (126, 127):
        write(text)


def write(text: str) -> None:
    """As UTF-8 whatever the locale, since a patch must keep its bytes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(text)
    sys.stdout.flush()
