"""Request bodies and parameters, with the examples that /docs shows."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, field_validator
from pydantic_core import to_json

from gateway.core.api_models import Answer, Label, Note
from gateway.core.calls import ResolutionOutcome
from gateway.core.identity import DEFAULT_TENANT, NAME_PATTERN, Role
from gateway.core.sessions import Mode
from gateway.core.values import JsonObject
from gateway.policy.settings.document import MAX_SETTINGS_BYTES
from gateway.server.api.auth import ID_PATTERN

MAX_WAIT_S = 3600
Id = Annotated[str, Path(pattern=ID_PATTERN)]
IdFilter = Annotated[str | None, Query(pattern=ID_PATTERN)]
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait for the call to end.")
]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
_Paths = Annotated[list[Annotated[str, Field(min_length=1)]], Field(fail_fast=True)]


def _strict(*examples: JsonObject) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": list(examples)})


class NewSession(BaseModel):
    model_config = _strict({}, {"mode": "plan", "settings": {"permissions": {"ask": ["WebFetch"]}}})

    workspace: Name | None = Field(None, description="A name, never a path.")
    mode: Mode | None = None
    settings: JsonObject | None = Field(
        None,
        description="An extra settings layer. Only an admin may send more than deny and ask rules.",
    )
    profile: Name | None = None
    name: Label | None = Field(
        None, description="If the sender has an open session of this name, that one is returned."
    )
    agents: list[Name] | None = Field(
        None, max_length=100, description="The agents that may use it. Approvers and admins only."
    )
    staged: StrictBool | None = Field(
        None, description="Its changes stay out of the workspace until an approver applies them."
    )
    acts_for: Name | None = Field(
        None, description="The person whom its agents work for. Admins only."
    )

    @field_validator("settings")
    @classmethod
    def _fit_a_file(cls, settings: JsonObject | None) -> JsonObject | None:
        if len(to_json(settings)) > MAX_SETTINGS_BYTES:
            raise ValueError(f"they may hold at most {MAX_SETTINGS_BYTES:,} bytes, as a file may")
        return settings


class SessionChange(BaseModel):
    model_config = _strict({"mode": "plan"})

    mode: Mode


class NewCall(BaseModel):
    model_config = _strict(
        {"tool": "Bash", "input": {"command": "ls -la"}},
        {"tool": "Read", "input": {"file_path": "README.md"}},
    )

    tool: str = Field(max_length=1000)
    input: JsonObject


class NewAnswer(Answer):
    # Strict, so that "no" or 1 is never coerced to a boolean that decides what is granted.
    model_config = _strict(
        {"verdict": "allow", "scope": "session"}, {"verdict": "deny", "reason": "Not on main."}
    ) | ConfigDict(strict=True)


class NewResolution(BaseModel):
    model_config = _strict({"outcome": "succeeded", "note": "The report is in the tracker."})

    outcome: ResolutionOutcome
    note: Note | None = None


class TokenRequest(BaseModel):
    model_config = _strict({"name": "ci", "role": "agent", "tenant": "payments"})

    name: Name
    role: Role
    tenant: Name = DEFAULT_TENANT
    groups: tuple[Label, ...] = Field((), max_length=100, description="Rego can ask a group.")
    acts_for: Name | None = Field(None, description="For an agent: the person whom it works for.")
    expires_at: AwareDatetime | None = Field(None, description="Default: never.")


class NewUndo(BaseModel):
    model_config = _strict({})

    skip_changed: bool = Field(
        False, description="Leave alone what has changed since, and undo the rest."
    )


class NewSessionUndo(NewUndo):
    to: str | None = Field(
        None, pattern=ID_PATTERN, description="A call's id: undo only what came after it."
    )


class NewReview(BaseModel):
    model_config = _strict({}, {"paths": ["src", "README.md"]})

    paths: _Paths | None = Field(
        None,
        min_length=1,
        description="Files or folders, as the diff names them. Default: all.",
    )
    revision: Label | None = Field(
        None, description="The diff's. If the staged work has changed since, nothing happens."
    )
