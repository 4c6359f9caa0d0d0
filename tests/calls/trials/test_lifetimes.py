"""Trials in other kinds of base, and across an expiry, a download and a shutdown."""

import io
import os
import tarfile
import tempfile

import pytest

from tests.support.gateway import eventually
from tests.support.repositories import run
from tests.support.trials import (
    SETTINGS,
    approval_of,
    asks_about_its_text,
    refuse,
    stdout,
    waiting_for,
    writing,
)

pytestmark = [pytest.mark.docker, pytest.mark.extended]


def test_a_trial_in_an_additional_directory_or_by_the_hosts_path_is_held(serve, tmp_path):
    (other := tmp_path / "other").mkdir()
    settings = {"permissions": {"additionalDirectories": [str(other)]}}
    with serve(tmp_path / "gateway", settings=settings) as gateway:
        files = [other / "a", gateway.workspace / "b"]
        call = gateway.session().bash("; ".join(writing(str(each)) for each in files))

        assert approval_of(gateway, call)["summary"]["count"] == 2
        assert not any(each.exists() for each in files)
        gateway.approve(call)
        assert [each.read_text() for each in files] == ["new", "new"]


def test_a_redirect_into_an_additional_directory_in_tmp_is_held(serve, tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as other:
        settings = {"permissions": {"additionalDirectories": [other]}}
        with serve(tmp_path, settings=settings) as gateway:
            command = f"echo x > {other}/a"

            assert gateway.session(mode="plan").bash(command)["status"] == "denied"
            assert approval_of(gateway, gateway.session().bash(command))["summary"]["count"] == 1
        assert os.listdir(other) == []


def test_a_download_of_a_kept_workspace_has_nothing_of_a_running_trial(serve, tmp_path):
    with serve(tmp_path, bind=False) as gateway:
        session = gateway.session()
        gateway.approve(session.bash(writing("kept")))
        running = session.start(f"{writing('tried')}; sleep 1")

        archive = gateway.agent.get(f"{session.path}/files").raise_for_status().content

        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            assert tar.getnames() == ["kept"]
        assert refuse(gateway, gateway.get(running))["status"] == "denied"


def test_a_trial_that_nobody_answers_expires_and_its_key_tries_again(serve, tmp_path):
    with serve(tmp_path, config="[approvals]\ntimeout_s = 1") as gateway:
        session = gateway.session()
        first = gateway.ended(session.bash(writing("a"), key="late"))
        again = session.bash(writing("a"), key="late")

        assert (first["status"], first["result"]["stdout"]) == ("expired", "")
        assert (again["status"], again["replayed"]) == ("pending_approval", False)
        assert list(gateway.workspace.iterdir()) == []
        gateway.ended(again)
        assert gateway.cli("audit", "verify").returncode == 0


def test_a_shutdown_takes_back_a_running_trial_and_keeps_a_held_one(serve, tmp_path):
    with serve(tmp_path, config="[calls]\ndrain_s = 0.2") as gateway:
        session = gateway.session()
        held = session.bash(writing("held"))
        running = session.start(f"{writing('running')}; sleep 60")
        eventually(lambda: any(gateway.state_dir.glob("sandboxes/**/tree-*/running")))

        assert gateway.stop() == 0
        gateway.start()

        assert gateway.ended(running)["status"] == "cancelled"
        assert stdout(gateway.approve(held)) == "output\n"
        gateway.admin.delete(session.path).raise_for_status()
        assert [each.name for each in gateway.workspace.iterdir()] == ["held"]
        assert gateway.cli("audit", "verify").returncode == 0


def test_a_crash_takes_back_a_trial_and_spares_what_a_job_did_meanwhile(serve, tmp_path):
    work = "echo job > by-job; rm stale; git tag job"
    with serve(tmp_path, settings=SETTINGS) as gateway:
        base = gateway.workspace
        (base / "job.sh").write_text(f"{waiting_for('go')}; {work}; touch /tmp/done; sleep 100")
        run(base, "git init -q; git commit -qm first --allow-empty; touch stale kept")
        session = gateway.session(mode="acceptEdits")
        session.bash("sh job.sh", run_in_background=True)
        trial = session.start(
            f"rm kept; touch /tmp/go; {waiting_for('done')}; {writing('by-trial')}; sleep 60"
        )
        eventually(lambda: any(gateway.state_dir.glob("sandboxes/**/tree-*/by-trial")))

        gateway.kill()
        gateway.start()

        eventually(lambda: gateway.get(trial)["status"] == "pending_approval")
        asks_about_its_text(gateway, gateway.get(trial), "restart of the gateway")
        session.client = gateway.agent
        listed = session.bash("ls; git tag")
        assert stdout(listed) == "by-job\njob.sh\nkept\njob\n"
        assert "taken back" not in listed["result"]["content"]
        session.end()
        assert sorted(each.name for each in base.iterdir()) == [".git", "by-job", "job.sh", "kept"]
        assert (base / ".git/refs/tags/job").exists()
