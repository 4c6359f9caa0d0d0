"""The errors that cross package lines. A denial is a result, never an error."""

from typing import Any


class CallgateError(Exception):
    """`detail` is a sentence for a person or a model. `context` adds fields to the HTTP error."""

    def __init__(self, detail: str, **context: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.context = context


class InvalidInput(CallgateError):
    """The request is wrong and changed nothing. `field` names the place."""

    def __init__(self, field: str, problem: str, **context: Any) -> None:
        super().__init__(f"{field}: {problem}", field=field, **context)
        self.field = field


class TooLarge(CallgateError):
    """The request's body is past the stated limit."""


class TooSlow(CallgateError):
    """The request's body did not arrive in time."""


class Unauthenticated(CallgateError):
    """No token, or one that is unknown or revoked."""


class Forbidden(CallgateError):
    """The principal's role may not do this."""


class NotFound(CallgateError):
    """No such thing, or it is another tenant's."""


class Conflict(CallgateError):
    """The thing is no longer in a state that permits this."""


class OverCapacity(CallgateError):
    """A limit on sessions or rate is reached. Nothing ran."""

    def __init__(self, detail: str, retry_after_s: int = 1, **context: Any) -> None:
        super().__init__(detail, retry_after_s=retry_after_s, **context)


class Unavailable(CallgateError):
    """OPA, Docker or the database is down or misbehaving. It is certain that nothing ran."""


class OutcomeUnknown(CallgateError):
    """An attempt was sent and its sandbox or server was lost. It may have run."""


class ConfigError(CallgateError):
    """The operator's config, settings or Rego cannot be used. `detail` names the file and place."""
