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
        # Takes a frame's kind and its bytes.
        self.on_output = on_output
        # Set by whatever does the work: kills it, after which the job finishes as interrupted.
        self.interrupt: Callable[[], object] = lambda: self.finish({"end": "interrupted"})
        self.done = False

    def finish(self, reply: Json) -> None:
        """Only the first reply counts."""
        if not self.done:
            self.done = True
            self.interrupt = lambda: None
            self._on_done(reply)


def failure(text: str) -> Json:
    return {"text": text, "error": True}
