"""A policy that judges changes by their names, and the routes for diffs and undo."""

SETTINGS = {"permissions": {"allow": ["Bash", "Edit"], "ask": ["Bash(printf:*)"]}}
# Only `input.effects` is read, so no call's text is stopped.
POLICIES = {
    "names.rego": """package callgate.custom

ask contains "a person looks at these" if {
	some change in input.effects.changes
	endswith(change.path, ".ask")
}

deny contains sprintf("%s is off limits", [change.path]) if {
	some change in input.effects.changes
	endswith(change.path, ".deny")
}

deny contains "nothing precious is deleted" if {
	some change in input.effects.changes
	endswith(change.path, ".precious")
	change.kind == "deleted"
}
"""
}


def _path(of, verb):
    """`of` is a session, or the JSON of a call or an undo."""
    return f"/v1/calls/{of['id']}/{verb}" if isinstance(of, dict) else f"{of.path}/{verb}"


def diff(client, of):
    return client.get(_path(of, "diff"))


def undo(client, of, **body):
    return client.post(_path(of, "undo"), json=body)


def undone(client, of, **body):
    reply = undo(client, of, **body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def changed(call):
    """The state of its effects, and each path's kind."""
    effects = call["effects"]
    return effects["state"], {each["path"]: each["kind"] for each in effects["changes"]}


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }
