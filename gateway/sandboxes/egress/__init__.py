"""The sandbox's one way out: the judged proxy and WebFetch."""
