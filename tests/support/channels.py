"""A conda channel in a folder, so that installs need no network."""

import hashlib
import io
import json
import tarfile

PLACEHOLDER = "/opt/placeholder"


def make_channel(folder, packages, platform="noarch"):
    """`packages` maps names to {path: shell text}. Each depends on those that start with lib."""
    (subdir := folder / platform).mkdir(parents=True)
    records = {}
    for name, scripts in packages.items():
        version = {"go": "1.26.0"}.get(name, "1.0")
        depends = [each for each in packages if each.startswith("lib") and each != name]
        index = {"name": name, "version": version, "build": "0", "build_number": 0}
        index |= {"depends": depends, "subdir": platform}
        index |= {"noarch": "generic"} if platform == "noarch" else {}
        files = {path: f"#!/bin/sh\n{text}\n" for path, text in scripts.items()}
        patched = {"path_type": "hardlink", "prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
        paths = {"paths_version": 1, "paths": [{"_path": path, **patched} for path in files]}
        files |= {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths)}
        archive = subdir / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        content = archive.read_bytes()
        sums = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        records[archive.name] = index | sums
    (subdir / "repodata.json").write_text(json.dumps({"packages": records}))
    return folder.as_uri()
