"""Keeps a test that is not marked away from Docker, PostgreSQL and `callgate serve`."""

from contextlib import contextmanager

_ADVICE = {
    "docker": "Docker or a gateway process",
    "postgres": "PostgreSQL",
}
_refused = set()


def require(marker):
    """Call it before starting anything that only a test with this marker may start."""
    if marker in _refused:
        import pytest  # Only here: the benchmarks use these helpers too, and have no pytest.

        pytest.fail(
            f"This test needs {_ADVICE[marker]}, which `scripts/test --fast` does without. Mark "
            f"it `@pytest.mark.{marker}`, or its module `pytestmark = pytest.mark.{marker}`."
        )


@contextmanager
def refusing_services():
    _refused.update(_ADVICE)
    try:
        yield
    finally:
        _refused.clear()
