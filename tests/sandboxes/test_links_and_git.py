"""Read denials that rest on a link, or that meet a repository."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandboxes import output, ran, script

SECRET = "hunter2"


@pytest.mark.extended
def test_a_denied_link_into_another_mount_is_admitted_to_be_open(site):
    project = site.project()
    (site.outside / "library/shared-env").write_text(SECRET)
    (project.path / ".env").symlink_to(site.outside / "library/shared-env")
    session = project.open("Read(.env)", profile="additional")
    assert output(session, script(f"cat .env; cat {site.outside}/library/shared-env")) == SECRET
    admitted = "\n".join(session.get()["boundary"]["unenforced"])
    assert "/workspace/.env leads out of /workspace" in admitted


def test_a_file_that_a_submodule_tracks_is_not_committed_empty(site, either):
    library, project = site.project({"test.key": SECRET}), either({"README": ""})
    library.commit("test.key")
    project.commit("README")
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.path, "lib")
    ran(project.open("Read(*.key)").bash(script("git -C lib commit -qam Work")))
    assert project.git("-C", "lib", "show", "HEAD:test.key") == SECRET


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_closing_a_folder_does_not_uncover_a_denied_files_other_name(tmp_path, link):
    """Its owner can open the folder again. Root sees into any, so the gateway here is not root."""
    (work := tmp_path / "work").mkdir()
    (work / "real").mkdir()
    (work / "real/thing").write_text(SECRET)
    link(work / ".env", work / "real/thing")
    planning = f"""
import os, pathlib
from gateway.sandboxes.mounts.rules import literal
from gateway.sandboxes.mounts.mask_plan import MaskPlanner
from gateway.sandboxes.mounts.tree import Tree
rules = [literal("Read(/.env)", "/workspace/.env", hides=True)]
tree = Tree({str(work)!r}, "/workspace", rules, lambda *_: None)
for mode in (0o755, 0, 0o755):
    os.chmod({str(work / "real")!r}, mode)
    planner = MaskPlanner(tree, pathlib.Path({str(tmp_path / "links")!r}), set())
    masks = planner.plan(tree.scan("/workspace")).masks
    print(any(mask.hides and mask.path.startswith("/workspace/real") for mask in masks))
"""
    ordinary = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    hidden = subprocess.check_output([*ordinary, sys.executable, "-c", planning], text=True)
    assert hidden.split() == ["True"] * 3
