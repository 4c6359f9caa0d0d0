"""Why a repository cannot be moved. Each message ends a sentence that says "because"."""


class Malformed(Exception):
    """It is damaged or hostile, or in a format that is not supported."""


class TooLarge(Malformed):
    """It is past one of the stated limits."""
