"""What an approver is asked, and what each answer would grant."""

from gateway.core.api_models import Answer
from gateway.core.binding import Binding
from gateway.core.decisions import Authorization, Part
from gateway.core.errors import InvalidInput
from gateway.core.grants import GrantRule
from gateway.core.sessions import Session
from gateway.core.values import Frozen, JsonObject


class Question(Frozen):
    """Stored when the approval is requested, so that what is granted is what was shown."""

    workspace: str
    tool: str
    input: JsonObject
    target: str | None
    diff: str | None = None
    binding: Binding | None = None
    reason: str
    parts: tuple[Part, ...]
    exact_grant: tuple[GrantRule, ...]
    wider_grant: tuple[GrantRule, ...]

    @classmethod
    def about(cls, session: Session, authorization: Authorization, diff: str | None) -> "Question":
        call = authorization.call
        return cls(
            workspace=session.workspace.name,
            tool=call.tool,
            input=call.input,
            target=authorization.target,
            diff=diff,
            binding=authorization.binding,
            reason=authorization.decision.reason,
            parts=authorization.decision.parts,
            exact_grant=authorization.exact_grant,
            wider_grant=authorization.wider_grant,
        )

    @property
    def scopes(self) -> dict[str, tuple[str, ...]]:
        rules = tuple(rule.text for rule in self.exact_grant)
        return {"once": (), "session": rules, "workspace": rules} if rules else {"once": ()}

    def granted_by(self, answer: Answer) -> tuple[GrantRule, ...]:
        """Raises InvalidInput for an answer that takes something that was not offered."""
        if answer.scope == "once":
            if answer.wider:
                raise InvalidInput("wider", "a wider rule needs the scope session or workspace")
            return ()
        if answer.verdict == "deny":
            raise InvalidInput(
                "scope", "a refusal applies to this call only; add a deny rule to refuse later ones"
            )
        if not self.exact_grant:
            raise InvalidInput("scope", "this call needs approval every time; use the scope once")
        if answer.wider and not self.wider_grant:
            raise InvalidInput("wider", "no wider rule is offered for this call")
        return self.wider_grant if answer.wider else self.exact_grant
