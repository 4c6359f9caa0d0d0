"""Generates the workspaces that rows work in. The same arguments give the same files."""

import os
import random
import subprocess
import zipfile

# Lists a tree's names and bytes alike on the host and in a sandbox.
TREE_CHECKSUM = "find src -type f -print0 | LC_ALL=C sort -z | xargs -0 cksum | cksum"
_MEAN_FILE_BYTES = 7_400
_FILES_A_FOLDER = 12
_GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "PATH": os.environ["PATH"],
}
_MAKEFILE = """\
OBJECTS = $(patsubst %.c,%.o,$(wildcard native/*.c))
CFLAGS = -O2 -DSTAMP='"$(STAMP)"'

program: $(OBJECTS)
\t$(CC) -o $@ $^

clean:
\trm -f program $(OBJECTS)
"""


def source_tree(base, count):
    """Files under `src`, whose paths it returns. As in real trees, most files and folders are
    small, and a few are very large."""
    chance = random.Random(count)
    weights = [chance.lognormvariate(0, 1.4) for _ in range(count)]
    scale = count * _MEAN_FILE_BYTES / sum(weights)
    sizes = [round(weight * scale) for weight in weights]
    text = chance.randbytes(max(sizes) // 2 + 1).hex("\n", 32).encode()
    folders, paths = [base / "src"], []
    folders[0].mkdir()
    while len(paths) < count:
        # Few folders get children, which keeps the tree about six deep.
        folder = chance.choice(folders[: len(folders) // 4 + 1]) / f"module{len(folders)}"
        folder.mkdir()
        folders.append(folder)
        wanted = 1 + int(chance.lognormvariate(0, 1) * _FILES_A_FOLDER / 1.65)
        for number in range(len(paths), min(len(paths) + wanted, count)):
            paths.append(folder / f"file{number}.py")
            # No two are alike, so storing equal contents once saves nothing.
            paths[-1].write_bytes(b"# %d\n%b" % (number, text[: sizes[number]]))
    return paths


def checksum(base):
    return subprocess.check_output(TREE_CHECKSUM, shell=True, cwd=base, text=True)


def git(base, *arguments):
    """Without this user's own config. Returns the output."""
    command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
    return subprocess.check_output(command, cwd=base, env=_GIT_ENVIRONMENT, text=True)


def repository(base, count):
    """Commits a source tree with whatever else is there to `main`, and returns the tree's paths."""
    paths = source_tree(base, count)
    small_repository(base, {".gitignore": "__pycache__/\n.venv/\n*.o\n/program\n"})
    return paths


def small_repository(base, files):
    """Commits these texts, by path, with whatever else is there to `main`."""
    for name, text in files.items():
        (path := base / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
    git(base, "init", "--quiet", "--initial-branch=main")
    git(base, "config", "user.name", "Benchmark")
    git(base, "config", "user.email", "benchmark@example.com")
    commit(base)


def commit(base):
    """Packs the objects too, as a clone has them."""
    git(base, "add", "--all")
    git(base, "commit", "--quiet", "--message=Add the files")
    git(base, "repack", "-d", "--quiet", "--window=0")


def python_suite(base, modules, tests_each):
    """Each test reads and parses a file of the workspace."""
    (tests := base / "tests").mkdir()
    for number in range(modules):
        (tests / f"case{number}.json").write_text(str(list(range(5000))))
        methods = "".join(
            f"    def test_{each}(self):\n"
            f"        numbers = json.loads(Path('tests/case{number}.json').read_text())\n"
            f"        self.assertEqual(sum(numbers), sum(range(5000)))\n"
            for each in range(tests_each)
        )
        head = "import json, unittest\nfrom pathlib import Path\nclass Sums(unittest.TestCase):\n"
        (tests / f"test_{number}.py").write_text(head + methods)


def c_program(base, units):
    """`make STAMP=word` builds `program`, which prints the word."""
    (base / "Makefile").write_text(_MAKEFILE)
    (native := base / "native").mkdir()
    headers = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
    (native / "main.c").write_text(headers + "int main(void) { return puts(STAMP) < 0; }\n")
    for unit in range(units - 1):
        functions = "".join(
            f"size_t hash_{unit}_{each}(const char *text) {{ size_t sum = {unit};"
            f" while (*text) sum = sum * {31 + 2 * each} + *text++; return sum; }}\n"
            for each in range(20)
        )
        (native / f"unit{unit}.c").write_text(headers + functions)


def wheels(base, packages, modules_each):
    """Wheels under `wheels`, whose packages' names it returns."""
    (folder := base / "wheels").mkdir()
    names = [f"generated{number}" for number in range(packages)]
    code = "".join(
        f"def add_{n}(values):\n    return [v + {n} for v in values]\n" for n in range(60)
    )
    for name in names:
        info = f"{name}-1.0.dist-info"
        files = {
            f"{name}/part{n // 20}/module{n}.py": f"# {n}\n{code}" for n in range(modules_each)
        }
        files[f"{name}/__init__.py"] = ""
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        path = folder / f"{name}-1.0-py3-none-any.whl"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            for member, text in files.items():
                wheel.writestr(zipfile.ZipInfo(member), text, zipfile.ZIP_DEFLATED)
    return names
