"""`callgate agent`, on Microsoft Agent Framework. All but `command` need the extra `agent`."""
