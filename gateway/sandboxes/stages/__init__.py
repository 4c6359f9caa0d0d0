"""A stage: the gateway's own clone of a base, which a staged session has as its base instead."""
