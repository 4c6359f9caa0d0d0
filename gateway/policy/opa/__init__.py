"""Runs or connects to an OPA server, and keeps Callgate's Rego and the operator's loaded in it."""

from gateway.policy.opa.runtime import Document, OpaRuntime, QueryResult, open_runtime

__all__ = ["Document", "OpaRuntime", "QueryResult", "open_runtime"]
