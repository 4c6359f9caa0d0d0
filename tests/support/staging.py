"""The routes for staged work."""

from tests.support.changes import diff


def review(client, session, verb, *paths, **body):
    return client.post(f"{session.path}/{verb}", json={"paths": list(paths) or None, **body})


def applied(session, *paths, **body):
    return _answer(review(session.gateway.approver, session, "apply", *paths, **body))


def discarded(session, *paths, **body):
    return _answer(review(session.gateway.approver, session, "discard", *paths, **body))


def refused(session, *paths, verb="apply", status=409, **body):
    return _answer(review(session.gateway.approver, session, verb, *paths, **body), status)


def work_of(session):
    return _answer(diff(session.gateway.approver, session))


def staged_paths(session):
    return {each["path"]: each["kind"] for each in work_of(session)["changes"]}


def is_waiting(session):
    listed = session.gateway.approver.get("/v1/sessions", params={"staged": True, "limit": 1000})
    return session.id in [each["id"] for each in _answer(listed)["items"]]


def stages_of(session):
    return list(session.gateway.state_dir.glob(f"sandboxes/*/stages/{session.id}.*"))


def _answer(reply, status=200):
    assert reply.status_code == status, reply.text
    return reply.json()
