"""Docker contexts, stored as the Docker CLI stores them."""

import hashlib
import json


def add_context(folder, name, host):
    """Returns the folder for its certificates."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    meta, certificates = (
        folder / "contexts/meta" / digest,
        folder / "contexts/tls" / digest / "docker",
    )
    for each in (meta, certificates):
        each.mkdir(parents=True, exist_ok=True)
    endpoints = {"docker": {"Host": host, "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(
        json.dumps({"Name": name, "Metadata": {}, "Endpoints": endpoints})
    )
    return certificates


def use_context(folder, name):
    (folder / "config.json").write_text(json.dumps({"auths": {}, "currentContext": name}))
