import pytest

from gateway.core.tools.call import ToolResult
from gateway.sandboxes.egress.notices import MAX_HOSTS, MAX_NOTES, CallRefusals


@pytest.mark.parametrize(
    "printed",
    [
        "ssh: Could not resolve hostname git.test: Temporary failure in name resolution",
        "ssh: connect to host git.test port 22: Network is unreachable",
        "fatal: unable to look up git.test (port 9418) (Temporary failure in name resolution)",
    ],
)
def test_a_failure_of_ssh_or_the_git_protocol_names_the_https_remote(printed):
    assert (
        "https://git.test/"
        in CallRefusals().annotate(ToolResult(content=printed, exit_code=128)).content
    )
    read_from_a_file = ToolResult(content=printed)
    assert CallRefusals().annotate(read_from_a_file) == read_from_a_file


def test_a_flood_of_refusals_does_not_flood_the_model():
    watch = CallRefusals()
    for number in range(1000):
        watch.add(f"blocked {number}", f"{number}.test")
    result = watch.annotate(ToolResult(content="done"))
    assert (len(result.blocked_hosts), result.content.count("blocked")) == (MAX_HOSTS, MAX_NOTES)
