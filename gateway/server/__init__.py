"""The gateway as a process. Import nothing here, so that the CLI starts fast."""
