"""The gateway's config. Flags override `CALLGATE_*` variables, which override `callgate.toml`."""

import shlex
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from platformdirs import user_cache_path, user_state_path
from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from gateway.audit.config import AuditConfig
from gateway.calls.approvals.config import ApprovalsConfig
from gateway.calls.config import CallsConfig
from gateway.calls.shadow.config import ShadowConfig
from gateway.core.config import ConfigPath, Section, config_folder
from gateway.core.errors import ConfigError
from gateway.core.hosts import split_host_port, url_host_port
from gateway.core.identity import NAME_PATTERN
from gateway.core.operator_files import OperatorFiles
from gateway.core.sessions import SKILLS_ROOT
from gateway.core.values import JsonObject
from gateway.host.names import as_stored, real_path
from gateway.policy.config import HooksConfig, OpaConfig
from gateway.sandboxes.config import ExtraMount, SandboxConfig
from gateway.sandboxes.egress.config import EgressConfig
from gateway.server.auth.oidc.config import OidcConfig
from gateway.sessions.changes.config import UndoConfig
from gateway.sessions.config import (
    DEFAULT_WORKSPACE,
    BoundWorkspace,
    Directory,
    Quota,
    SessionsConfig,
    WorkspaceFolder,
)
from gateway.sessions.workspaces.config import KeptWorkspacesConfig, TransfersConfig
from gateway.store.trust import TrustStore, places_of
from gateway.tools.upstream.config import ServerConfig, ServerName, identity_of

CONFIG_NAME = "callgate.toml"
_MAX_BYTES = 10_000_000
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
TokenText = Annotated[SecretStr, Field(min_length=1)]


class UntrustedConfig(ConfigError):
    """The file lies where an agent, or a cloned repository, could have put it."""


def _host_name(text: str) -> str:
    try:
        return split_host_port(text)[0]
    except ValueError:
        raise ValueError("expected a host such as gate.example.com: no scheme, no `*`") from None


def _base_url(text: str) -> str:
    base = text.strip().rstrip("/")
    url_host_port(base)
    if any(character in base for character in "?#@ "):
        raise ValueError("expected a URL such as https://gate.example.com: no query, no user")
    return base


class Profile(Section):
    """A named variant of a session, which `POST /v1/sessions` may ask for."""

    image: str | None = None
    # Layered above the gateway's own settings files.
    settings: tuple[ConfigPath, ...] = ()
    # Overrides for keys of [sandbox], such as limits.
    sandbox: JsonObject = {}
    # Absent means every tenant.
    tenants: tuple[Name, ...] | None = None


class ReplicaConfig(Section):
    # Where the other replicas reach this one. Its own listening address when unset.
    url: HttpUrl | None = None


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CALLGATE_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    # Where people reach the gateway, for links to the console. Default: where it listens.
    public_url: Annotated[str, AfterValidator(_base_url)] | None = None
    state_dir: ConfigPath = Field(default_factory=lambda: user_state_path("callgate"))
    database_url: SecretStr | None = None
    agent_token: TokenText | None = None
    approver_token: TokenText | None = None
    admin_token: TokenText | None = None
    # Short for [workspaces.default], for the tenant `default`.
    workspace: WorkspaceFolder | None = None
    workspaces: dict[Name, BoundWorkspace] = {}
    settings: tuple[ConfigPath, ...] = ()
    policies: Directory | None = None
    profiles: dict[Name, Profile] = {}
    mcp_servers: dict[ServerName, ServerConfig] = {}
    # Upstream MCP servers that a session gets only after a person approves the connection.
    mcp_registry: dict[ServerName, ServerConfig] = {}
    # A folder with one subfolder for each skill.
    skills: Directory | None = None
    # The quota for every tenant, and overrides by tenant.
    quota: Quota = Quota()
    quotas: dict[Name, Quota] = {}
    # Host names that the console and /mcp accept, besides loopback and the host of `public_url`.
    allowed_hosts: tuple[Annotated[str, AfterValidator(_host_name)], ...] = ()

    approvals: ApprovalsConfig = ApprovalsConfig()
    audit: AuditConfig = AuditConfig()
    calls: CallsConfig = CallsConfig()
    egress: EgressConfig = EgressConfig()
    hooks: HooksConfig = HooksConfig()
    kept_workspaces: KeptWorkspacesConfig = KeptWorkspacesConfig()
    oidc: OidcConfig | None = None
    opa: OpaConfig = OpaConfig()
    replica: ReplicaConfig = ReplicaConfig()
    sandbox: SandboxConfig = SandboxConfig()
    sessions: SessionsConfig = SessionsConfig()
    shadow: ShadowConfig = ShadowConfig()
    transfers: TransfersConfig = TransfersConfig()
    undo: UndoConfig = UndoConfig()

    # What relative paths in the file start from.
    _folder: Path = PrivateAttr(default_factory=lambda: config_folder.get())
    _server_sandboxes: dict[str, SandboxConfig] = PrivateAttr(default_factory=dict)
    _file: Path = PrivateAttr(default_factory=lambda: Path(CONFIG_NAME).absolute())

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load_config` merges the sources itself, since flags must win over variables.
        return (init_settings,)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        given = [
            token for token in (self.agent_token, self.approver_token, self.admin_token) if token
        ]
        if len(set(given)) < len(given):
            raise ValueError("agent_token, approver_token and admin_token must all differ")
        if self.oidc is not None:
            self.oidc.require_usable(self.public_url)
        if both := self.mcp_servers.keys() & self.mcp_registry:
            raise ValueError(f"{min(both)} is in both mcp_servers and mcp_registry")
        for bound in self.bound_workspaces().values():
            if self.skills and as_stored(self.skills).is_relative_to(bound.path):
                raise ValueError(
                    f"skills: {self.skills} is in a workspace, where agents could change it. "
                    "Move it out, or to .claude/skills there, which needs no setting"
                )
        self.shadow.check_apart_from(self.policies)
        self.profile_sandboxes()
        # Build these now, while relative paths still resolve against the config file's folder.
        base = self.sandbox.model_dump(exclude_unset=True, exclude={"mounts"})
        self._server_sandboxes = {
            identity_of(name): SandboxConfig.model_validate(_merged(base, server.sandbox))
            for name, server in (self.mcp_servers | self.mcp_registry).items()
            if server.command
        }
        return self

    @property
    def file(self) -> Path:
        """Where the config file is, or was looked for."""
        return self._file

    @property
    def database(self) -> str | None:
        return self.database_url.get_secret_value() if self.database_url else None

    def bound_workspaces(self) -> dict[str, BoundWorkspace]:
        if self.workspace is None:
            return self.workspaces
        return {**self.workspaces, DEFAULT_WORKSPACE: BoundWorkspace(path=self.workspace)}

    def profile_sandboxes(self) -> dict[str, SandboxConfig]:
        anchor = config_folder.set(self._folder)
        try:
            return {name: self._sandbox_of(profile) for name, profile in self.profiles.items()}
        finally:
            config_folder.reset(anchor)

    def _sandbox_of(self, profile: Profile) -> SandboxConfig:
        # An image comes before a Dockerfile, so the gateway's would hide the profile's.
        hidden = {"image"} if "dockerfile" in profile.sandbox else None
        base = self.sandbox.model_dump(exclude_unset=True, exclude=hidden)
        merged = _merged(base, profile.sandbox, {"image": profile.image})
        return self._with_skills(SandboxConfig.model_validate(merged))

    def default_sandbox(self) -> SandboxConfig:
        return self._with_skills(self.sandbox)

    def server_sandboxes(self) -> dict[str, SandboxConfig]:
        return self._server_sandboxes

    def _with_skills(self, sandbox: SandboxConfig) -> SandboxConfig:
        if self.skills is None or sandbox.backend != "docker":
            return sandbox
        mount = ExtraMount(source=self.skills, target=SKILLS_ROOT)
        return sandbox.model_copy(update={"mounts": (*sandbox.mounts, mount)})

    def operator_files(self) -> OperatorFiles:
        sandboxes = (self.sandbox, *self.profile_sandboxes().values())
        writable = [mount for each in sandboxes for mount in each.mounts if not mount.read_only]
        shared = [user_state_path("callgate"), user_cache_path("callgate")]
        shared.append(self.sandbox.toolchain_folder)
        return OperatorFiles(
            state_dir=real_path(self.state_dir),
            config_file=self.file,
            settings=self.settings,
            policies=self.policies,
            shadow=self.shadow.paths,
            profile_settings={name: profile.settings for name, profile in self.profiles.items()},
            workspaces=tuple(bound.path for bound in self.bound_workspaces().values()),
            writable_mounts=tuple(mount.target for mount in writable),
            writable_sources=tuple(mount.source for mount in writable),
            mounted=tuple(mount.source for each in sandboxes for mount in each.mounts),
            trust_dir=TrustStore.of_user().folder,
            shared=tuple(map(real_path, shared)),
        )


def load_config(file: Path | None = None, **flags: Any) -> Config:
    """With no `file`, reads ./callgate.toml if it is there. A flag that is None was not given."""
    path = (file or Path(CONFIG_NAME)).absolute()
    if not file and not path.exists():
        return _build(path, {}, flags)
    store = TrustStore.of_user()
    # Being inside a bound workspace cannot be the only test, since the file itself chooses what is
    # bound. So also distrust one that a sandbox could once write, or that came with a repository.
    suspect = store.was_exposed(path) or (not file and (path.parent / ".git").exists())
    if suspect and path.exists() and not path.is_file():
        raise _untrusted(path)
    content = read_config_file(path)
    trusted = store.trusts(path, content)
    if suspect and not trusted:
        raise _untrusted(path)
    config = _build(path, parse_config_file(path, content), flags)
    bound = [workspace.path for workspace in config.bound_workspaces().values()]
    if not trusted and any(at.is_relative_to(each) for at in places_of(path) for each in bound):
        if not file:
            raise _untrusted(path)
        # The operator named the file, and no sandbox has had access to its folder yet.
        store.trust(path, content)
    return config


def load_client_config(state_dir: Path | None, warn: Callable[[str], object]) -> Config:
    """Config for locating the gateway. An untrusted file can neither redirect nor block that."""
    try:
        return load_config(state_dir=state_dir)
    except UntrustedConfig as error:
        warn(f"Ignoring a config. {error.detail}")
        return _build(Path(CONFIG_NAME).absolute(), {}, {"state_dir": state_dir})


def _untrusted(path: Path) -> UntrustedConfig:
    return UntrustedConfig(
        f"{path} is in a workspace or a repository, where others could have written it, and you "
        f"have not trusted this content. Read it, then run: callgate trust {shlex.quote(str(path))}"
    )


def _build(path: Path, from_file: JsonObject, flags: JsonObject) -> Config:
    anchor = config_folder.set(path.parent)
    try:
        from_variables = EnvSettingsSource(Config)()
        config = Config(**_merged(from_file, from_variables, _absolute(flags)))
    except ValidationError as error:
        raise ConfigError(_explain(error, path if from_file else None)) from None
    except SettingsError as error:
        raise ConfigError(f"{error}: a list or table in a CALLGATE_ variable is JSON.") from None
    finally:
        config_folder.reset(anchor)
    config._file = path
    return config


def read_config_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_BYTES:,} bytes.")
    return content


def parse_config_file(path: Path, content: bytes) -> JsonObject:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}") from None


def _absolute(flags: JsonObject) -> JsonObject:
    """Resolves paths in flags against the working directory, not the config file's folder."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value] or None
        return value.absolute() if isinstance(value, Path) else value

    return {name: anchored(value) for name, value in flags.items()}


def _merged(*layers: JsonObject) -> JsonObject:
    merged: JsonObject = {}
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, dict):
                below = merged.get(name)
                merged[name] = _merged(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                merged[name] = value
    return merged


def _explain(error: ValidationError, file: Path | None) -> str:
    problems = []
    for each in error.errors(include_input=False):
        unknown = each["type"] == "extra_forbidden"
        message = "there is no such key" if unknown else each["msg"].removeprefix("Value error, ")
        key = ".".join(map(str, each["loc"]))
        problems.append(f"{key}: {message}" if key else message)
    origin = f"{file}, a CALLGATE_ variable or a flag" if file else "A CALLGATE_ variable or a flag"
    return f"{origin} is wrong. {'; '.join(problems)}"
