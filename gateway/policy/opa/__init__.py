"""A real OPA server, kept loaded with Callgate's Rego and the operator's."""

from gateway.policy.opa.runtime import Document, OpaRuntime, QueryResult, open_runtime

__all__ = ["Document", "OpaRuntime", "QueryResult", "open_runtime"]
