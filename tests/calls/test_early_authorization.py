"""Judging begins before the key is claimed, and must have no effect until it is."""

from concurrent.futures import ThreadPoolExecutor


def noting(word):
    return {"type": "command", "command": f"echo {word} >> /workspace/hooks"}


def test_a_resent_key_runs_no_hook_and_starts_no_sandbox(serve, tmp_path):
    hooks = {
        "PreToolUse": [{"matcher": "Glob", "hooks": [noting("before")]}],
        "PermissionRequest": [{"matcher": "Write", "hooks": [noting("asked")]}],
    }
    with serve(tmp_path, settings={"hooks": hooks}) as gateway:
        warm, cold = gateway.session(), gateway.session()

        def send_all(session):
            return [
                session.call("Read", file_path="absent", key="read")["id"],
                session.call("Glob", pattern="*", key="glob")["id"],
                session.call("Write", file_path="new", content="", key="write")["id"],
            ]

        first = send_all(warm)
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(send_all, [warm, cold] * 8)) == [first] * 16
        assert warm.bash("cat hooks")["result"]["stdout"] == "before\nasked\n"
        assert len(gateway.containers()) == 1
