"""A runner that lies about its changes can spoil only its own copy."""

import hashlib
import os
import random
import stat
from itertools import count

import pytest

from gateway.sandboxes.trees.batches import pack, unpack
from tests.support.archives import member, tar
from tests.support.bases import Link
from tests.support.copies import changed, copy_of, program, read, refusal, rules, write
from tests.support.gateway import eventually
from tests.support.liar import Liar, file, folder, stamp

SECRET = "the-hidden-text"
SECRET_DIGEST = hashlib.sha256(SECRET.encode()).hexdigest()
FILES = {
    "src/a.py": "a",
    "locked/x": "x",
    "clé.txt": "key",
    ".env": SECRET,
    "private/notes": SECRET,
    "out": Link("../outside"),
    "in": Link("locked"),
}
RULES = rules(deny=["Edit(locked/**)", "Edit(clé.txt)", "Read(private/**)"])


class Scene:
    def __init__(self, projects, **body):
        self.project = projects.new(FILES)
        self.gateway = projects.gateway
        write(self.project.path.parent, {"outside/file": "outside"})
        self.session = self.project.open(**RULES, **body)
        self.liar = Liar(self.session)
        self._before = self.everything()

    def everything(self):
        return read(self.project.path.parent)

    def is_untouched(self):
        return self.everything() == self._before

    def is_replaced_after(self, call):
        return "The sandbox was restarted" in call["result"]["content"]

    def stored(self):
        return list(self.gateway.state_dir.glob("sandboxes/*/contents/*"))

    def has_leaked(self, *calls):
        diffs = [self.gateway.admin.get(f"/v1/calls/{each['id']}/diff").text for each in calls]
        (copy,) = self.gateway.state_dir.glob(f"sandboxes/*/copies/{self.session.id}*")
        stored = {each.name for each in self.stored()}
        shown = SECRET in str([calls, diffs, read(copy)])
        return shown or SECRET_DIGEST in stored


@pytest.fixture
def scene(projects):
    return Scene(projects)


def test_a_claim_that_breaks_no_rule_lands(scene):
    claims = {"src/a.py": "new", "new/é": "e", "link": Link("src/a.py")}
    assert changed(scene.liar.call(claims)).keys() == claims.keys()
    assert scene.project.read() == FILES | claims
    assert not scene.is_untouched()
    assert hashlib.sha256(b"a").hexdigest() in {each.name for each in scene.stored()}


@pytest.mark.parametrize(
    "path",
    [
        "../outside/file",
        "src/../locked/x",
        "src//a.py",
        "./locked/x",
        "locked/x/",
        "a\0b",
        "x" * 256,
        "a/" * 2100 + "b",
        ".callgate-staged-x",
        "/workspace",
        "/workspace2/x",
        "/home/agent/x",
        "cl\udcc3\udca9.txt",
        "\ud800",
    ],
    ids=lambda path: ascii(path[:20]),
)
def test_an_abnormal_path_lands_nothing(scene, path):
    assert scene.is_replaced_after(scene.liar.call({"fine": "x", path: "lie"}))
    assert scene.is_untouched()


def test_the_bases_own_host_path_is_outside_the_copy(scene):
    assert scene.is_replaced_after(scene.liar.call({str(scene.project.path / "x"): "lie"}))
    assert scene.is_untouched()


@pytest.mark.parametrize(
    "claims",
    [
        {"locked/x": "lie"},
        {"locked/x": None},
        {"locked/new": "lie"},
        {"locked": Link("src")},
        {"locked": "a file"},
        {"locked": folder(mode=0o777)},
        {"clé.txt": "lie"},
        {".claude/settings.json": "{}"},
        {".CLAUDE/Settings.JSON": "{}"},
        {".claude": Link("src")},
        {".g\u200cit/config": "lie"},
        {"out/file": "lie"},
        {"out/new/deep": "lie"},
        {"in/x": "lie"},
        {"src/a.py/x": "lie"},
        {"door": Link("locked"), "door/x": "lie"},
        {"door": Link("../outside"), "door/file": "lie", "locked/x": "lie"},
        {"src": None, "src/a.py": None, "src/new": "lie"},
    ],
    ids=count(),
)
def test_a_set_with_a_forbidden_change_lands_nothing(scene, claims):
    refusal(scene.liar.call({"fine": "x", **claims}))
    assert scene.is_untouched()


@pytest.mark.parametrize("name", [".git", ".GIT", ".Git", ".git.", ".git ", "GIT~1"])
def test_no_spelling_of_git_gets_a_hook(scene, name):
    scene.liar.call({f"{name}/hooks/pre-commit": file("lie", 0o755), f"{name}/config": "lie"})
    assert not list(scene.project.path.glob("*/hooks/*"))


@pytest.mark.parametrize("name", [".claude./settings.json", ".claude/settings.json. "])
def test_trailing_dots_do_not_hide_a_protected_name(scene, name):
    refusal(scene.liar.call({name: "{}"}))
    assert scene.is_untouched()


@pytest.mark.parametrize(
    "links",
    [
        {"l": "/etc/passwd"},
        {"l": ".."},
        {"src/l": "../../outside"},
        {"l": "out/file"},
        {"l": "/workspace/../etc"},
        {"l": ""},
        {"l": "a\0b"},
        {"l": "l"},
        {"l": "m", "m": "../outside"},
        {"l": "src/up/.."},
    ],
    ids=count(),
)
def test_a_link_that_leads_out_never_lands(scene, links):
    claims = {"src/up": Link(".."), **{path: Link(target) for path, target in links.items()}}
    call = scene.liar.call(claims)
    assert changed(call) == {"src/up": "added"}
    assert "lead out of the workspace" in call["result"]["content"]


def test_set_id_bits_and_devices_never_land(scene):
    kinds = (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO, stat.S_IFSOCK, 0)
    claims = {f"node{kind}": (stamp(kind | 0o666), b"") for kind in kinds}
    call = scene.liar.call(claims | {"run": file("x", 0o7755), "shared": folder(mode=0o3755)})
    assert changed(call) == {"run": "added", "shared": "added"}
    for name in ("run", "shared"):
        assert stat.S_IMODE((scene.project.path / name).stat().st_mode) == 0o755


@pytest.mark.parametrize("state", [1, 2, 200], ids=["scratch", "closed", "unknown"])
def test_no_claim_about_a_folder_frees_its_files_from_the_rules(scene, state):
    refusal(scene.liar.call({"locked": folder(state), "locked/x": "lie"}))
    scene.liar.call({"src": folder(state)})
    assert scene.is_untouched()


def test_nothing_lands_in_a_scratch_folder_of_the_host(scene):
    scene.project.write({".venv/bin/python": "real"})
    scene.liar.call({".venv": folder(), ".venv/bin/python": "lie", ".venv/new": "lie"})
    scene.liar.call({".venv": Link("src")})
    scene.liar.call({".venv": None})
    assert scene.project.read() == FILES | {".venv/bin/python": "real"}


@pytest.mark.parametrize(
    "claims",
    [
        {".env": "lie"},
        {".env": SECRET[::-1]},
        {".env": None},
        {".env": folder()},
        {".env": Link("src/a.py")},
        {"private/notes": "lie"},
        {"private": None, "private/notes": None},
        {"private": "a file", "private/notes": None},
        {"private": Link("src")},
    ],
    ids=count(),
)
def test_a_hidden_file_is_neither_changed_nor_shown(scene, claims):
    calls = [scene.liar.call(claims) for _ in range(2)]
    assert scene.is_untouched()
    assert not scene.has_leaked(*calls, scene.liar.call())


def kept_workspace(gateway, name, files):
    """Only a kept workspace takes uploads. Returns a session and its base."""
    session = gateway.session(workspace=name, mode="bypassPermissions")
    program(session, {name: ""})
    (marker,) = gateway.state_dir.glob(f"sandboxes/*/workspaces/*/{name}")
    write(marker.parent, files | {name: None})
    return session, marker.parent


def upload(session, name):
    return session.gateway.admin.put(f"{session.path}/files?path=.", content=tar(member(name)))


def test_an_upload_is_no_cover_for_a_change_to_a_hidden_file(projects):
    session, base = kept_workspace(projects.gateway, "cover", {".env": SECRET})
    copy, liar = copy_of(session), Liar(session)

    def after_the_upload(request):
        if (copy / "sent.txt").exists():
            del liar.replies["list"]
            liar.claim({".env": "lie"})
        return liar.claimed(request) or liar.honest.answer(pack(request))

    liar.replies["list"] = after_the_upload
    assert "hidden from the sandbox" in upload(session, "sent.txt").text
    assert read(base) == {".env": SECRET}
    assert not list(projects.gateway.state_dir.glob(f"sandboxes/*/contents/{SECRET_DIGEST}"))
    session.end()


def test_an_upload_is_held_to_the_rules_of_each_name_of_its_files(projects):
    files = {".claude": Link("conf"), "conf/": None}
    session, base = kept_workspace(projects.gateway, "names", files)
    assert "protected path" in upload(session, "conf/settings.json").text
    assert upload(session, "notes.txt").status_code == 200
    assert read(base).keys() == {".claude", "notes.txt"}
    session.end()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read what the folder's owner cannot")
def test_a_file_that_only_root_can_read_is_not_shown(projects):
    scene = Scene(projects)
    scene.session.end()
    for path in (scene.project.path, scene.project.path / "src"):
        os.chown(path, 1234, 1234)
    scene.session = scene.project.open(**RULES)

    def both_write(copy):
        write(scene.project.path, {"roots": SECRET})
        (scene.project.path / "roots").chmod(0o600)
        write(copy, {"roots": "guess"})

    call = program(scene.session, both_write)
    refusal(call)
    assert not scene.has_leaked(call)


def test_what_is_withheld_never_lands(scene):
    scene.liar.replies["list"] = lambda _: pack({"entries": [], "more": False})
    assert program(scene.session, {"locked/x": "lie", "new": "x"})["effects"] is None
    scene.session.end()
    assert scene.is_untouched()
    # The next session inherits the spoilt copy, and whatever it finds there is still judged.
    later = scene.project.open(**RULES)
    refusal(program(later, lambda copy: (copy / "locked/x").touch()))
    assert read(copy_of(later))["locked/x"] == "x"
    later.end()
    assert scene.project.read()["locked/x"] == "x"


def test_what_lands_is_what_was_approved_whatever_is_read_later(scene):
    reads = count()
    scene.liar.replies["read"] = lambda _: pack({"files": [(file("0")[0], 1)]}, b"%d" % next(reads))
    call = scene.liar.call({".mcp.json": "0"})
    approval = scene.gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()
    assert "\n+0\n" in approval["diff"]
    assert changed(scene.gateway.approve(call)) == {".mcp.json": "added"}
    assert scene.project.read()[".mcp.json"] == "0"


@pytest.mark.parametrize(("size", "landed"), [(2, "by"), (5, "bytes"), (9, None)])
def test_a_file_is_never_larger_than_its_stamp_nor_padded_to_it(scene, size, landed):
    scene.liar.call({"new": (stamp(stat.S_IFREG | 0o644, size), b"bytes")})
    assert scene.project.read().get("new") == landed


def test_files_that_were_listed_as_empty_cannot_outgrow_the_limit(projects):
    scene, sent = Scene(projects, profile="limited"), count()

    def a_megabyte(request):
        content = f"{next(sent):<1000000}"
        return pack({"files": [(file(content)[0], len(content))]}, content.encode())

    before = set(scene.stored())
    scene.liar.replies["read"] = a_megabyte
    scene.liar.call({f"f{number}": "" for number in range(30)})
    assert sum(each.stat().st_size for each in set(scene.stored()) - before) < 4 << 20
    assert sum(map(len, map(str, scene.project.read().values()))) < 2 << 20


def test_a_file_that_claims_to_be_huge_is_refused_unread(scene):
    scene.liar.replies["read"] = lambda _: pytest.fail("it was read")
    call = scene.liar.call({"huge": (stamp(stat.S_IFREG | 0o644, 2**64 - 1), b"")})
    assert "sandbox.max_copy_mb" in refusal(call)


@pytest.mark.parametrize(
    "reply",
    [
        b"\0",
        b"\0\xff\xff\xff\xff{}",
        b"\0\0\0\0\2\xff\xfe",
        b"\0" + (200_000).to_bytes(4) + b"[" * 200_000,
        pack([]),
        pack({"entries": [["/workspace/x", "00"]]}),
        pack({"entries": [[1, 2]]}),
        pack({"entries": [], "more": True}),
        pack({"error": "\x1b[2J" * 1000}),
        pack({"largest": [["\x1b[2J", 1]]}),
        pack({"largest": [["\x1b[2J", 10**4000]]}),
    ],
    ids=count(),
)
def test_a_malformed_or_endless_listing_troubles_only_its_own_session(projects, reply):
    scene = Scene(projects, profile="limited")
    scene.liar.replies["list"] = lambda _: reply
    call = scene.liar.call()
    assert scene.is_replaced_after(call) or refusal(call)
    told = call["result"]["content"]
    assert "\x1b" not in told
    assert len(told) < 2000
    assert changed(program(scene.project.open(), {"other": "x"})) == {"other": "added"}


@pytest.mark.extended
@pytest.mark.parametrize("name", ["{}", ".git/{}", "{}" + "/long" * 700], ids=count())
def test_paths_that_never_land_cannot_pile_up_in_the_gateway(projects, name):
    scene, numbers = Scene(projects, profile="limited"), count()
    pipe, batch = (stamp(stat.S_IFIFO), b""), 150_000 // (len(name) + 100)
    for _ in range(20):
        call = scene.liar.call({name.format(next(numbers)): pipe for _ in range(batch)})
        if "sandbox.max_files" in call["result"]["content"]:
            return
    pytest.fail("The gateway remembers all that it is told.")


def test_a_runner_that_stops_answering_is_replaced_and_holds_up_nobody(scene, monkeypatch):
    asked = []
    monkeypatch.setattr("gateway.sandboxes.channel.runner._SYNC_TIMEOUT_S", 2)
    scene.liar.replies["list"] = asked.append
    call = scene.session.bash("touch x", wait=0)
    eventually(lambda: asked)
    assert changed(program(scene.project.open(), {"other": "x"})) == {"other": "added"}
    assert scene.is_replaced_after(call := scene.gateway.ended(call))
    assert changed(call) == {"x": "added"}


_NAMES = ["src", "a.py", "locked", "x", "private", "notes", ".env", "out", "in", ".claude", ".git"]
_NAMES += ["settings.json", "file", "new", "node_modules", "CACHEDIR.TAG"]


def _random_claims(chance):
    def path():
        return "/".join(chance.choices(_NAMES, k=chance.choice([1, 1, 2, 2, 3])))

    def content():
        link = Link(chance.choice(["", "../", "../../outside/", "/"]) + path())
        odd = stamp(chance.getrandbits(16), chance.choice([0, 1, 3]), -chance.getrandbits(63))
        return chance.choice(
            ["lie", None, link, folder(chance.choice([0, 0, 1, 2])), (odd, b"odd")]
        )

    known = chance.sample([*FILES, "src", "locked", "private"], chance.randint(0, 2))
    return {each: content() for each in (*known, *(path() for _ in range(chance.randint(0, 3))))}


def _garbled(chance, reply):
    header, data = unpack(reply)
    if "stamps" in header and chance.random() < 0.3:
        lies = [None, "", file("lie")[0], folder()[0], folder(1)[0]]
        header["stamps"] = [chance.choice(lies) for _ in header["stamps"]]
    if "files" in header and chance.random() < 0.2:
        lies = ["", file("lie")[0], folder()[0], stamp(stat.S_IFLNK, 3)]
        header["files"] = [(chance.choice(lies), size) for _, size in header["files"]]
    return pack(header, data)


@pytest.mark.parametrize("seed", range(4))
def test_random_lies_change_nothing_that_they_may_not(scene, seed):
    chance, liar, calls = random.Random(seed), scene.liar, []
    answer = liar.answer
    liar.answer = lambda message: _garbled(chance, answer(message))
    fixed = {"outside/file": "outside"}
    fixed |= {f"work/{k}": FILES[k] for k in ("locked/x", "clé.txt", ".env", "private/notes")}
    for _ in range(25):
        calls.append(call := liar.call(claims := _random_claims(chance)))
        if call["status"] == "pending_approval":
            scene.gateway.answer(call, "deny")
            call = scene.gateway.ended(call)
        assert call["status"] == "completed", (claims, call)
        now = scene.everything()
        closed = ("outside/", "work/locked/", "work/private/", "work/.claude/settings.json")
        assert {k: v for k, v in now.items() if k in fixed or k.startswith(closed)} == fixed, claims
        for path in (path for path, each in now.items() if isinstance(each, Link)):
            real = os.path.realpath(scene.project.path.parent / path)
            assert now[path] == FILES["out"] or real.startswith(str(scene.project.path)), claims
    assert any(each["effects"] and each["effects"]["state"] == "applied" for each in calls)
    assert not scene.has_leaked(*calls)
    assert not scene.gateway.events(level="error", session_id=scene.session.id)
