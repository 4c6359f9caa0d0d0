"""The container itself: its hardening, its user, and the operator's options."""

import os
import shutil
import subprocess

import pytest

from tests.support.gateway import eventually
from tests.support.sandboxes import output, ran, script

# Without root the tests' own user is the ordinary one.
OWNER = os.getuid() or 1234


@pytest.fixture(scope="module")
def owned(site):
    project = site.project({"README": "hello"})
    project.commit("README")
    for path in (project.path, *project.path.rglob("*")):
        os.chown(path, OWNER, -1)
    return project, project.open()


def test_the_engine_was_asked_for_a_hardened_container(site, owned):
    project, session = owned
    output(session, "true")
    (container,) = site.containers(session)
    host = container.attrs["HostConfig"]
    wanted = {
        "NetworkMode": "none",
        "ReadonlyRootfs": True,
        "Privileged": False,
        "CapDrop": ["ALL"],
        "CapAdd": None,
        "SecurityOpt": ["no-new-privileges"],
        "PidMode": "",
        "IpcMode": "private",
        "Memory": 4096 << 20,
        "MemorySwap": 4096 << 20,
        "PidsLimit": 1024,
    }
    assert {key: host[key] for key in wanted} == wanted
    assert host["LogConfig"]["Type"] == "none"
    mounts = container.attrs["Mounts"]
    writable = {mount["Destination"] for mount in mounts if mount["RW"]}
    assert writable == {"/workspace", "/home/agent", "/var/cache/callgate"}
    assert not any(mount["Source"].startswith(str(project.path)) for mount in mounts)


def test_a_command_has_a_seccomp_filter_and_nothing_of_the_gateway(site, owned):
    _, session = owned
    # One is the runner's own.
    assert int(output(session, "grep Seccomp_filters: /proc/1/status").split()[1]) >= 2
    assert output(session, "grep Seccomp: /proc/self/status").split() == ["Seccomp:", "2"]
    assert output(session, "find /run /var/run/ -type s") == ""
    variables = output(session, "env")
    assert "HOME=/home/agent" in variables
    assert "ONLY_THE_GATEWAYS" in site.gateway.env
    assert "ONLY_THE_GATEWAYS" not in variables


def test_files_belong_to_the_workspaces_owner(owned):
    project, session = owned
    ran(session.call("Write", file_path="gen/a.txt", content="one\n"))
    output(session, "echo two >> gen/a.txt")
    assert "?? gen/" in output(session, "git status --short")
    assert output(session, "id -u; whoami") == f"{OWNER}\nagent"
    assert "0" not in output(session, "id -G").split()
    assert (project.path / "gen/a.txt").read_text() == "one\ntwo\n"
    assert {(project.path / name).stat().st_uid for name in ("gen", "gen/a.txt")} == {OWNER}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can own a workspace")
def test_a_workspace_of_roots_gets_an_ordinary_sandbox_and_keeps_its_owner(site):
    project = site.project({"private": "one\n"})
    (project.path / "private").chmod(0o600)
    session = project.open()
    assert output(session, "id -u; id -G; whoami").split() == ["1000", "1000", "agent"]
    output(session, "echo two >> private; mkdir gen; touch gen/new")
    assert (project.path / "private").read_text() == "one\ntwo\n"
    assert {(each.stat().st_uid, each.stat().st_gid) for each in project.path.rglob("*")} == {
        (0, 0)
    }


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can own a workspace")
def test_a_home_that_root_filled_stays_usable_and_its_links_are_not_followed(site, tmp_path):
    session = site.project().open()
    output(session, f"mkdir -m 700 ~/own; echo kept > ~/own/note; ln -s {tmp_path} ~/out")
    (container,) = site.containers(session)
    (home,) = (m["Source"] for m in container.attrs["Mounts"] if m["Destination"] == "/home/agent")
    subprocess.run(["chown", "-Rh", "0:0", home], check=True)
    container.kill()
    eventually(lambda: site.gateway.events(event="sandbox.stopped", session_id=session.id))
    assert output(session, "echo more >> ~/own/note; cat ~/own/note") == "kept\nmore"
    assert tmp_path.stat().st_uid == 0


def test_a_home_that_was_opened_to_a_sandbox_of_roots_stays_usable(site):
    session = site.project().open()
    output(session, "chmod 777 ~")
    (container,) = site.containers(session)
    filling = ["sh", "-c", "umask 077; echo kept > /home/agent/note"]
    assert container.exec_run(filling, user="0:0", workdir="/").exit_code == 0
    container.kill()
    eventually(lambda: site.gateway.events(event="sandbox.stopped", session_id=session.id))
    assert output(session, "cat ~/note; stat -c %a ~") == "kept\n755"


def test_an_ordinary_user_compiles_and_commits_as_the_sessions_principal(owned):
    _, session = owned
    output(session, "echo 'int main(void) { return 7; }' > seven.c && make seven")
    assert ran(session.bash("./seven"))["exit_code"] == 7
    output(session, "git add seven.c && git commit -qm Seven")
    assert output(session, "git log -1 --format=%an") == "admin"


@pytest.fixture(scope="module")
def small(site):
    return site.open(profile="small")


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("python3 -c \"b'x' * (200 << 20)\"", "96 MB"),
        ("head -c 20M /dev/zero > /tmp/big; code=$?; exit $code", "8 MB"),
        (
            "python3 -c \"import subprocess as s; [s.Popen(['sleep', '2']) for _ in range(60)]\"",
            "40",
        ),
    ],
    ids=["memory", "scratch", "processes"],
)
def test_a_limit_ends_the_command_by_name_and_the_session_goes_on(small, owned, command, limit):
    result = ran(small.bash(command))
    assert result["is_error"]
    assert limit in result["content"].rpartition("\n\n")[2]
    assert output(small, "rm -f /tmp/big; echo alive") == "alive"
    output(owned[1], command)


def test_the_cpu_limit_reaches_the_engine(site, small):
    output(small, "true")
    assert site.containers(small)[0].attrs["HostConfig"]["NanoCpus"] == 500_000_000


def test_the_runtime_is_the_operators_and_an_unknown_one_runs_nothing(site):
    session = site.open(profile="known_runtime")
    output(session, "true")
    assert site.containers(session)[0].attrs["HostConfig"]["Runtime"] == "io.containerd.runc.v2"

    session = site.open(profile="unknown_runtime")
    refused = session.post("Bash", command="true")
    assert (refused.status_code, "no-such-runtime" in refused.text) == (503, True)
    assert site.containers(session) == []


def test_extra_mounts_are_read_only_unless_said_and_rules_reach_them(site, owned):
    (site.outside / "reference/notes").write_text("notes")
    (site.outside / "reference/key").write_text("hunter2")
    project = site.project()
    session = project.open("Read(//mnt/reference/key)", profile="mounted")
    reading = script("cat /mnt/reference/*")
    assert output(session, reading) == "notes"
    assert "Read-only" in ran(session.bash("touch /mnt/reference/new"))["stderr"]
    output(session, "echo cached > /mnt/cache/new")
    assert (site.outside / "cache/new").read_text() == "cached\n"
    assert output(project.open(profile="mounted"), reading) == "hunter2notes"
    output(owned[1], "test ! -e /mnt/reference")


def test_a_mount_that_another_profiles_sandbox_could_redirect_is_refused(site):
    refused = site.open(profile="nested").post("Bash", command="true")
    assert (refused.status_code, "could point it anywhere" in refused.text) == (503, True)


def test_additional_directories_are_mounted_at_their_own_path(site, owned, tmp_path):
    library, project = site.outside / "library", site.project()
    session = project.open(profile="additional")
    output(session, f"echo written > {library}/docs/page")
    assert (library / "docs/page").read_text() == "written\n"
    assert not (site.outside / "absent").exists()
    output(owned[1], f"test ! -e {library}")

    # One that lies in another is the sandbox's to replace, so it must never be a mount's source.
    (tmp_path / "private").write_text("hunter2")
    shutil.rmtree(library / "docs")
    (library / "docs").symlink_to(tmp_path)
    later = project.open(profile="additional")
    assert "No such file" in ran(later.bash(script(f"cat {library}/docs/private")))["stderr"]


def test_ending_a_session_removes_its_container_and_its_home(site):
    session = site.open()
    output(session, "mkdir -p ~/a/b && chmod 0 ~/a")
    (container,) = site.containers(session)
    (home,) = (m["Source"] for m in container.attrs["Mounts"] if m["Destination"] == "/home/agent")
    assert os.path.isdir(home)
    session.end()
    eventually(lambda: not site.containers(session) and not os.path.exists(home))
