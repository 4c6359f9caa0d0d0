import pytest

SETTINGS = {
    "permissions": {"deny": ["Read(.env)"]},
    "sandbox": {"network": {"allowedDomains": ["pkgs.test"]}},
}


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("context"), settings=SETTINGS) as gateway:
        (gateway.workspace / ".env").write_text("TOKEN=hunter2\n")
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


@pytest.fixture
def workspace(gateway):
    yield gateway.workspace
    for name in ("CLAUDE.md", "AGENTS.md"):
        (gateway.workspace / name).unlink(missing_ok=True)


def context_of(session):
    return session.client.get(f"{session.path}/context").raise_for_status().json()


def parts_of(session):
    return {part["name"]: part["text"] for part in context_of(session)["parts"]}


def test_it_gives_the_mode_the_mounts_and_the_hosts_with_their_sizes(gateway):
    context = context_of(gateway.session(mode="plan"))
    parts = {part["name"]: part["text"] for part in context["parts"]}
    assert context["mode"] == "plan"
    assert list(parts) == ["mode", "mounts", "hosts"]
    assert "ExitPlanMode" in parts["mode"]
    assert "Read-only: /workspace" in parts["mounts"]
    assert "Hidden by a rule: /workspace/.env" in parts["mounts"]
    assert "only pkgs.test" in parts["hosts"]
    assert [part["characters"] for part in context["parts"]] == list(map(len, parts.values()))
    assert context["text"] == "\n\n".join(parts.values())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"AGENTS.md": b"Use tabs.\n"}, "# /workspace/AGENTS.md\nUse tabs."),
        ({"AGENTS.md": b"B", "CLAUDE.md": b"A"}, "# /workspace/CLAUDE.md\nA"),
        ({"AGENTS.md": b"B", "CLAUDE.md": b""}, "# /workspace/AGENTS.md\nB"),
        ({"CLAUDE.md": b"\xef\xbb\xbfA\r\n\r\n1\tB\r\n"}, "# /workspace/CLAUDE.md\nA\n\n1\tB"),
        (
            {"AGENTS.md": b"B", "CLAUDE.md": b"@AGENTS.md"},
            "# /workspace/CLAUDE.md\n@AGENTS.md\n\n# /workspace/AGENTS.md\nB",
        ),
    ],
)
def test_it_holds_the_projects_instructions(session, workspace, files, expected):
    for name, content in files.items():
        (workspace / name).write_bytes(content)
    assert parts_of(session)["instructions"] == expected


def test_instructions_that_are_long_or_unreadable_say_so(session, workspace):
    (workspace / "CLAUDE.md").write_text(("word " * 20 + "\n") * 900)
    text = parts_of(session)["instructions"]
    assert len(text) < 41_000 and "cut short" in text
    (workspace / "CLAUDE.md").write_text("Use tabs.", encoding="utf-16")
    assert "is UTF-16" in parts_of(session)["instructions"]


@pytest.mark.docker
def test_a_link_reveals_neither_a_denied_file_nor_one_of_the_host(gateway, session, workspace):
    (gateway.folder / "private").write_text("of the host")
    (workspace / "CLAUDE.md").symlink_to(".env")
    (workspace / "AGENTS.md").symlink_to(gateway.folder / "private")
    assert "instructions" not in parts_of(session)
