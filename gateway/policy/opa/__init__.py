"""A real OPA server, kept loaded with Callgate's Rego and the operator's."""

from gateway.policy.opa.runtime import Answer, Document, Engine, open_engine

__all__ = ["Answer", "Document", "Engine", "open_engine"]
