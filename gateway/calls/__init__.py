"""The life of one call: ledger, keys, dispatch and recovery."""
