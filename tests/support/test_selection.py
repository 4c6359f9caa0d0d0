"""A test reaches Docker or PostgreSQL only if it is marked."""

import subprocess
import sys
from pathlib import Path

import docker
import pytest

from tests.support.gateway import Gateway
from tests.support.needs import require


def test_an_unmarked_test_is_told_which_marker_it_needs(tmp_path):
    for reach in (docker.from_env, Gateway(tmp_path).start):
        with pytest.raises(pytest.fail.Exception, match=r"@pytest\.mark\.docker"):
            reach()
    with pytest.raises(pytest.fail.Exception, match=r"@pytest\.mark\.postgres"):
        require("postgres")


def test_a_socket_in_the_tests_own_folder_needs_no_marker(tmp_path):
    with pytest.raises(docker.errors.DockerException, match="No such file"):
        docker.APIClient(f"unix://{tmp_path}/s", "auto")


def test_a_fixture_that_needs_docker_marks_its_tests(request, sandbox_image):
    assert request.node.get_closest_marker("docker")


@pytest.mark.docker
def test_a_marked_test_gets_a_gateway_process(gateway):
    assert gateway.process.poll() is None


@pytest.mark.slow
def test_a_fast_run_of_slow_tests_alone_fails_and_says_how_to_run_them():
    slow = "tests/support/test_selection.py::test_a_marked_test_gets_a_gateway_process"
    command = [sys.executable, "-m", "pytest", "--fast", "-p", "no:cacheprovider", slow]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert f"scripts/test --all {slow}" in done.stdout
