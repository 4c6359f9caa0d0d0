"""Commands and checks for tests of trials."""

import shlex

SETTINGS = {
    "permissions": {
        "allow": ["Bash(sleep:*)", "Bash(python3 relay.py:*)", "Bash(sh job.sh)"],
        "ask": ["Read(./customers.csv)", "Read(~/.netrc)"],
        "deny": ["Bash(shred:*)", "Edit(./Makefile)"],
    },
    "sandbox": {"network": {"allowedDomains": ["reports.test"]}},
}
# Posts each name that it is sent, over TCP or a Unix socket.
RELAY = """\
import select, socket, sys, urllib.request
tcp, unix = socket.create_server(("127.0.0.1", 7000)), socket.socket(socket.AF_UNIX)
unix.bind("/tmp/relay")
unix.listen()
while True:
    name = select.select([tcp, unix], [], [])[0][0].accept()[0].recv(100).decode()
    urllib.request.urlopen(f"http://reports.test:{sys.argv[1]}/{name}", b"")
"""
PLANT_HOOK = "import os; os.system('mkdir -p .git/hooks; touch .git/hooks/pre-commit')"


def python(code):
    return f"python3 -c {shlex.quote(code)}"


def waiting_for(name):
    return f"until [ -e /tmp/{name} ]; do sleep 0.05; done"


def hooked(command, *events):
    hook = [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]
    return {"hooks": dict.fromkeys(events, hook)}


def writing(path, text="new"):
    return python(f"open({path!r}, 'w').write({text!r}); print('out' + 'put')")


def approval_of(gateway, call):
    assert call["status"] == "pending_approval", call
    return gateway.approver.get(f"/v1/approvals/{call['approval_id']}").raise_for_status().json()


def refuse(gateway, call):
    gateway.answer(call, "deny").raise_for_status()
    return gateway.ended(call)


def asks_about_its_text(gateway, call, why):
    approval = approval_of(gateway, call)
    assert why in approval["reason"]
    assert (approval["change_set_id"], call["effects"]) == (None, None)


def stdout(call):
    assert call["status"] == "completed", call
    return call["result"]["stdout"]
