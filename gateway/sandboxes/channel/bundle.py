"""The runner's code, sent over the stream so that no image or host path has to hold it."""

import marshal
import sys
from functools import cache
from pathlib import Path

from gateway.core import automaton, path_pattern
from gateway.core.bundled import SANDBOX_DIR
from gateway.core.tools import patch_format
from gateway.sandboxes.archives import entries, unpacking
from gateway.sandboxes.channel import wire
from gateway.sandboxes.trees import (
    batches,
    copy_server,
    copy_writes,
    descent,
    folder_events,
    scratch_names,
    stamps,
    tree_watch,
    tripwire,
)

# The loader reads exactly the bundle and leaves the first frame for the runner. It exits if no
# bundle arrives.
_LOADER = """\
import marshal, posix, select, sys
def read(size, data=b""):
    while len(data) < size:
        select.select([0], [], [], 300)[0] or sys.exit("no gateway")
        data += posix.read(0, size - len(data)) or sys.exit("no gateway")
    return data
sys.hexversion < 0x3090000 and sys.exit("the sandbox needs Python 3.9 or later")
source, *arguments = marshal.loads(read(int(read(8))))
exec(source)
boot(*arguments)
"""

RUNNER_COMMAND = ("python3", "-I", "-S", "-X", "utf8", "-c", _LOADER)

# Every Python 3 reads this version of the format.
_MARSHAL_VERSION = 2


@cache
def runner_bundle() -> bytes:
    """The first call blocks while it reads and compiles the runner's files."""
    files = {f"runner.{path.stem}": path for path in (SANDBOX_DIR / "runner").glob("*.py")}
    files["runner"] = files.pop("runner.__init__")
    # The gateway and the runner share these modules. sandbox/runner has symlinks to them, but git
    # checks those out as stub files where symlinks are off, so the originals are read.
    trees = (
        batches,
        copy_server,
        copy_writes,
        descent,
        folder_events,
        scratch_names,
        stamps,
        tree_watch,
        tripwire,
    )
    for module in (wire, entries, unpacking, automaton, path_pattern, patch_format, *trees):
        shared = Path(str(module.__file__))
        files[f"runner.{shared.stem}"] = shared
    sources = {name: path.read_text(encoding="utf-8") for name, path in files.items()}
    boot = sources.pop("runner.boot")
    modules = {
        name: (source, marshal.dumps(compile(source, name, "exec", dont_inherit=True, optimize=2)))
        for name, source in sources.items()
    }
    # Bytecode is stable only from a version's final release on.
    final = sys.version_info.releaselevel == "final"
    compiled_by = f"{sys.implementation.cache_tag}-final" if final else ""
    bundle = marshal.dumps((boot, modules, compiled_by), _MARSHAL_VERSION)
    return b"%08d%b" % (len(bundle), bundle)
