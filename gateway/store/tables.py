"""The current schema. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Moment(TypeDecorator[datetime]):
    """An aware datetime, kept exactly as microseconds since the epoch."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else moment_of(value)


metadata = MetaData()
Document = JSON(none_as_null=True)

# The name of the `installation` row that identifies the storage for workspaces and homes.
STORAGE = "storage"

installation = Table(
    "installation",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
    Column("groups", Document, nullable=False, server_default="[]"),
    Column("acts_for", Text),
    Column("expires_at", Moment),
    # It was revoked for a rotation, which leaves its sessions open.
    Column("keeps_sessions", Boolean, nullable=False, server_default=false()),
    Index("tokens_by_digest", "digest", unique=True),
)

# The console's cookies, hashed. A built-in token has no row, so `token_digest` is no foreign key.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),
    # For a person, the hash of the attempt that led to the sign-in.
    Column("token_digest", Text, nullable=False),
    Column("expires_at", Moment, nullable=False),
    # Both are set only for a person who came through the OpenID provider.
    Column("token_id", Text),
    Column("claims", Document),
    Index("sign_ins_by_token", "token_digest"),
)

people = Table(
    "people",
    metadata,
    Column("id", Text, primary_key=True),
    # Null once an admin has released it. The row stays, so that earlier JWTs stay refused.
    Column("name", Text),
    # Where they were first mapped, which decides who may read the events about them.
    Column("tenant", Text, nullable=False),
    Column("issuer", Text, nullable=False),
    Column("subject", Text, nullable=False),
    # What their sessions and sign-ins hold. A revocation replaces it, which ends them.
    Column("token_id", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
    Index("people_by_name", "name", unique=True),
    Index("people_by_account", "issuer", "subject", unique=True),
    Index("people_by_token", "token_id", unique=True),
)

# Kept workspaces only: bound ones are in the config.
workspaces = Table(
    "workspaces",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("fresh", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("last_used_at", Moment, nullable=False),
    # Set while its files are being removed.
    Column("deleted_at", Moment),
    # The agents who may work in it.
    Column("agents", Document, nullable=False, server_default="[]"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("host_path", Text),
    Column("fresh", Boolean, nullable=False),
    Column("mode", Text, nullable=False),
    Column("mode_before_plan", Text),
    Column("settings", Document),
    Column("profile", Text),
    Column("opened_hosts", Document, nullable=False),
    Column("loaded_tools", Document, nullable=False, server_default="[]"),
    Column("connected_servers", Document, nullable=False, server_default="[]"),
    Column("shell", Document, nullable=False),
    # Cleared when the session ends, so that another session can use the name.
    Column("name", Text),
    # The lease of the replica that owns it. NULL on SQLite.
    Column("lease", Integer),
    # A fencing token, incremented at each takeover. A runner refuses a gateway whose epoch is lower
    # than one that it has seen.
    Column("epoch", Integer, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment),
    # The agents who may work in it.
    Column("agents", Document, nullable=False, server_default="[]"),
    # It has ended, but its copy may hold changes that have yet to land.
    Column("closing", Boolean, nullable=False, server_default=false()),
    Column("staged", Boolean, nullable=False, server_default=false()),
    Column("acts_for", Document, nullable=False, server_default="[]"),
    Column("acts_for_by_admin", Boolean, nullable=False, server_default=false()),
    Column("has_unnamed_agent", Boolean, nullable=False, server_default=false()),
    Column("token_ids", Document, nullable=False, server_default="[]"),
    # Its history, but for `recent_calls`.
    Column("labels", Document, nullable=False, server_default="[]"),
    Column("calls", BigInteger, nullable=False, server_default="0"),
    Column("files_changed", BigInteger, nullable=False, server_default="0"),
    Column("bytes_sent", BigInteger, nullable=False, server_default="0"),
    Index("sessions_closing", "closing"),
    Index("sessions_by_end", "ended_at", "tenant"),
    Index("sessions_by_name", "name", "tenant", "principal", unique=True),
)

# What policies see of a session's last calls. It outlasts the calls' own rows.
recent_calls = Table(
    "recent_calls",
    metadata,
    Column("session_id", Text, primary_key=True),
    # Its position, modulo the number of entries that are kept.
    Column("slot", Integer, primary_key=True, autoincrement=False),
    Column("position", BigInteger, nullable=False),
    # With the attempt after a dot. For an entry that is no call, the id of a change set.
    Column("call_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("commands", Document, nullable=False),
    Column("opaque", Boolean, nullable=False),
    Column("plain", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("exit_code", BigInteger),
    Column("files_changed", BigInteger, nullable=False),
)

# One row for each live replica. Ids are never reused.
leases = Table(
    "leases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("url", Text, nullable=False),
    # A fixed text signed with the audit key, to check that all replicas have the same key.
    Column("key_proof", Text, nullable=False),
    # By the database's clock, so that the replicas' own need not agree.
    Column("expires_at", Moment, nullable=False),
)

calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("input", Document, nullable=False),
    Column("key", Text),
    # True or NULL, never False. NULLs do not collide in the unique index, so earlier calls can keep
    # the idempotency key in `key` while at most one call holds it.
    Column("holds_key", Boolean),
    Column("fingerprint", Text),
    Column("status", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("runner_id", Text),
    Column("approval_id", Text),
    Column("judgement", Document),
    Column("result", Document),
    Column("resolution", Document),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment),
    # The sum of its change sets.
    Column("effects", Document),
    # While its changes wait for a person: how the run ended. `result` holds the run's result.
    Column("ran", Document),
    # Which of `input`, `judgement` and `result` are cut. See `large_values.py`.
    Column("large", Document),
    Index("calls_by_key", "key", "tenant", "holds_key", unique=True),
    Index("calls_by_session", "session_id", "id"),
    Index("calls_by_status", "status", "id"),
)

change_sets = Table(
    "change_sets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("call_id", Text),
    Column("transfer_id", Text),
    Column("workspace", Text, nullable=False),
    Column("host_path", Text),
    Column("fresh", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    # No call waits for its outcome.
    Column("background", Boolean, nullable=False),
    Column("approval_id", Text),
    Column("decided_by", Text),
    # What the model has yet to be told of it.
    Column("note", Text),
    Column("created_at", Moment, nullable=False),
    Column("applied_at", Moment),
    # Of its files, before and after, in bytes.
    Column("size", BigInteger, nullable=False),
    # For an undo: the state that it gives to each earlier set.
    Column("marks", Document),
    # NULL for an undo that had nothing to change. Its state is the one in `state`.
    Column("effects", Document),
    # The set itself, as ASCII JSON. NULL once it has expired.
    Column("stored", Text),
    # For a set that is written to a stage: `staged`, until all of it is `applied` or `discarded`.
    Column("staging", Text),
    # Until then, as ASCII JSON: which of the two became of some of its paths.
    Column("reviewed", Text),
    # For the set that carries out an apply or a discard: `applied` or `discarded`.
    Column("review", Text),
    Index("change_sets_by_staging", "staging", "session_id"),
    Index("change_sets_by_call", "call_id"),
    Index("change_sets_by_session", "session_id", "id"),
    Index("change_sets_by_state", "state"),
)

approvals = Table(
    "approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("call_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    # What the approver is shown.
    Column("question", Document, nullable=False),
    # The shell state that the call was judged in. It runs from this, however late the answer.
    Column("shell", Document, nullable=False),
    Column("workspace_identity", Text, nullable=False),
    Column("answer", Document),
    Column("decided_by", Text),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False),
    Column("decided_at", Moment),
    # For an ask that says who must approve: the people whom it bars, and who has allowed it.
    Column("barred", Document, nullable=False, server_default="[]"),
    Column("approved_by", Document, nullable=False, server_default="[]"),
    # For a held connection: what identical requests share, and when one of them went through.
    Column("request_digest", Text),
    Column("used_at", Moment),
    # The calls whose connections wait for it. It counts only while the approval is pending.
    Column("waiting_calls", Document, nullable=False, server_default="[]"),
    # Which parts of `question` are cut. See `large_values.py`.
    Column("large", Document),
    Index("approvals_by_session", "session_id", "id"),
    Index("approvals_by_status", "status", "id"),
    Index("approvals_by_call", "call_id"),
)

# The whole of each document that is cut in a row of `calls` or `approvals`, as UTF-8 JSON.
large_values = Table(
    "large_values",
    metadata,
    # A call's id, or an approval's `call_id`.
    Column("owner", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

# A checkpoint of each long connection. It becomes an audit event if its gateway is lost.
open_connections = Table(
    "open_connections",
    metadata,
    Column("id", Text, primary_key=True),
    Column("lease", Integer),
    Column("event", Document, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("session_id", Text),
    Column("workspace", Text, nullable=False),
    Column("workspace_identity", Text, nullable=False),
    Column("rules", Document, nullable=False),
    Column("granted_by", Text, nullable=False),
    Column("on_behalf_of", Text),
    Column("approval_id", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    # For a session grant: the only principal whose calls it approves.
    Column("principal", Text),
    Index("grants_by_workspace", "tenant", "workspace_identity"),
)

# The webhook's outbox. While `sending` is true, `due_at` is when the replica's claim expires.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("payload", Document, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("sending", Boolean, nullable=False),
    Column("due_at", Moment, nullable=False),
    Column("give_up_at", Moment, nullable=False),
    Index("deliveries_by_time", "due_at"),
    Index("deliveries_by_subject", "subject", "id"),
)

# What a replay needs to judge change sets and connections again. A call has it in its own row.
judgements = Table(
    "judgements",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("call_id", Text),
    # ASCII JSON, since a path may hold surrogates. NULL if the row only counts what has none.
    Column("evidence", Text),
    Column("at", Moment, nullable=False),
    Column("count", Integer, nullable=False),
    Index("judgements_by_session", "session_id", "at"),
    Index("judgements_by_time", "at"),
)

# What became of each second's live judgements in the shadow.
shadow_counts = Table(
    "shadow_counts",
    metadata,
    Column("at", Moment, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("tenant", "revision", "kind")),
    *(
        Column(name, Integer, nullable=False)
        for name in ("compared", "failed", "skipped", "dropped", "waiting")
    ),
)

shadow_differences = Table(
    "shadow_differences",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("tenant", "revision", "kind", "was", "now")),
    *(Column(name, Text, nullable=False) for name in ("principal", "session_id")),
    *(Column(name, Text, nullable=False) for name in ("subject", "reason")),
    *(Column(name, Text) for name in ("rule", "rule_of", "was_terms", "now_terms", "call_id")),
    Column("created_at", Moment, nullable=False),
    Index("shadow_differences_by_time", "created_at"),
)

# The labels that sessions would have under the shadow. The live policy never sees them.
shadow_labels = Table(
    "shadow_labels",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("labels", Document, nullable=False),
)

# The audit log. `line` is the signed event; the other columns repeat parts of it for queries.
events = Table(
    "events",
    metadata,
    Column("writer", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Moment, nullable=False),
    Column("event", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("principal", Text),
    Column("session_id", Text),
    Column("call_id", Text),
    Column("decided_by", Text),
    Column("line", Text, nullable=False),
    Index("events_by_time", "at"),
    Index("events_by_call", "call_id"),
    Index("events_by_session", "session_id", "at"),
)

# Signed statements of where each chain of events begins and ends, and of how many chains exist.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("writer", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("mac", Text, nullable=False),
    Column("signature", Text, nullable=False),
)

# The latest `policy.revision` event of each revision and tenant. It outlasts that event's pruning.
policy_revisions = Table(
    "policy_revisions",
    metadata,
    Column("revision", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),
    # The event's timestamp, in microseconds.
    Column("at", BigInteger, nullable=False),
    Column("line", Text, nullable=False),
    # When it was last known to be cited.
    Column("cited_at", Moment, nullable=False),
)

# The files of policy revisions and the lists of them, redacted, by SHA-256.
policy_texts = Table(
    "policy_texts",
    metadata,
    Column("digest", Text, primary_key=True),
    # For a session's settings: the tenant and principal whose daily limit `size` counts against.
    Column("sender", Text),
    Column("size", BigInteger, nullable=False),
    Column("stored_at", Moment, nullable=False),
    Column("used_at", Moment, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("policy_texts_by_sender", "sender", "stored_at"),
)


def moment_of(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
