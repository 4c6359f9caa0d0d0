"""Today's gateway and command line, on a copy of what a release left."""

import json
import os
from contextlib import chdir, contextmanager

from typer.testing import CliRunner

from gateway.cli.main import app
from tests.support.gateway import Gateway, Session


class Installation:
    """The state directory is in place. `load_dump` or `restore_backup` adds the database."""

    def __init__(self, recording, folder, database_url=None):
        self.recording = recording
        self.manifest = recording.manifest
        self.folder = folder
        self.database_url = database_url
        self.env = {"CALLGATE_DATABASE_URL": database_url} if database_url else {}
        self.gateway = Gateway(
            folder, settings=recording.settings, config=recording.config, env=self.env, bind=False
        )
        recording.unpack_state(self.gateway.state_dir)

    def load_dump(self):
        if self.database_url:
            self.recording.load_postgres(self.database_url)
        else:
            self.recording.load_sqlite(self.gateway.state_dir / "callgate.db")

    def restore_backup(self):
        file = self.recording.unpack_backup(self.folder / "backup.db")
        return json.loads(self.cli("db", "copy", self.database_url, "--from", file, "--json"))

    @contextmanager
    def serving(self):
        """Looks at everything first, so that no test depends on which others have run."""
        with self.recording.held():
            try:
                self.gateway.start()
                self._clients = {
                    person: self.gateway.client(each["token"])
                    for person, each in self.manifest["tokens"].items()
                }
                self.first_verification = self.verify()
                self.first_answers = [
                    (answer, self.client(answer["as"]).get(answer["path"]).json())
                    for answer in self.recording.answers
                ]
                yield self
            finally:
                self.gateway.close()

    def client(self, person):
        return self._clients[person]

    def session(self, label):
        """One that the release left open, as the person who worked in it."""
        session = self.manifest["sessions"][label]
        return Session(self.gateway, self.client(session["user"]), session["id"])

    def session_of(self, call):
        return Session(self.gateway, self.client(call["principal"]), call["session_id"])

    def new_session(self, person, workspace):
        return self.gateway.session(self.client(person), workspace=workspace)

    def output(self, session, command):
        """Approved if need be: which commands ask is not what these tests hold fixed."""
        call = session.bash(command)
        if call["status"] == "pending_approval":
            body = {"verdict": "allow"}
            self.gateway.admin.post(f"/v1/approvals/{call['approval_id']}", json=body)
            call = session.client.get(f"/v1/calls/{call['id']}", params={"wait": 60}).json()
        assert call["status"] == "completed" and call["result"]["exit_code"] == 0, call
        return call["result"]["stdout"]

    def verify(self, *options):
        """The record must still reach where the release's chains ended."""
        heads = [f"--head={head}" for head in self.recording.heads]
        return json.loads(self.cli("audit", "verify", "--json", *heads, *options, codes=(0, 1)))

    def cli(self, *arguments, cwd=None, codes=(0,)):
        """In this process, which spares each command the time that importing takes."""
        env = {name: None for name in os.environ if name.startswith(("CALLGATE_", "OPENAI_"))}
        env |= {**self.env, "CALLGATE_STATE_DIR": str(self.gateway.state_dir)}
        with chdir(cwd or self.folder):
            done = CliRunner().invoke(
                app, list(map(str, arguments)), env=env, catch_exceptions=False
            )
        assert done.exit_code in codes, done.output
        return done.stdout
