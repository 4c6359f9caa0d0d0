"""Work that the gateway is waiting for."""

from __future__ import annotations

from collections.abc import Callable

from runner import Json


class Job:
    def __init__(
        self,
        on_done: Callable[[Json], None],
        on_output: Callable[[int, bytes], None] | None = None,
    ) -> None:
        self._on_done = on_done
        # Called with the frame kind (`wire.STDOUT` or `wire.STDERR`) and the output.
        self.on_output = on_output
        # Whoever starts the work replaces this with a function that kills it. The job then finishes
        # as interrupted.
        self.interrupt: Callable[[], object] = lambda: self.finish({"end": "interrupted"})
        self.done = False

    def finish(self, reply: Json) -> None:
        """Delivers the reply. Later calls are ignored."""
        if not self.done:
            self.done = True
            self.interrupt = lambda: None
            self._on_done(reply)


def failure(text: str) -> Json:
    return {"text": text, "error": True}
