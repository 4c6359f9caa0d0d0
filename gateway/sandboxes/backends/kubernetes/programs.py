"""The small programs in sandbox/pod, which travel as arguments so that no image need hold them."""

from functools import cache

from gateway.core.bundled import SANDBOX_DIR


@cache
def sources() -> dict[str, str]:
    """Reads files, the first time."""
    return {path.stem: path.read_text("utf-8") for path in (SANDBOX_DIR / "pod").glob("*.py")}


def program(name: str, *arguments: object) -> list[str]:
    return ["python3", "-I", "-S", "-c", sources()[name], *map(str, arguments)]
