"""A staged session's work: showing it, applying it and discarding it."""
