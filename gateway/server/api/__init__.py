"""The HTTP interface. It decides nothing."""
