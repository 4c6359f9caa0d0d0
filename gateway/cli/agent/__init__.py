"""`callgate agent`, built on Microsoft Agent Framework.

It needs the `agent` extra, but `command` can be imported without it.
"""
