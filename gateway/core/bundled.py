"""Where the Rego and the runner that ship with Callgate are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

POLICIES_DIR = _ROOT / "policies"
SANDBOX_DIR = _ROOT / "sandbox"
