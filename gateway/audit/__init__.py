"""Events, their tamper-evident chain, and the log stream."""
