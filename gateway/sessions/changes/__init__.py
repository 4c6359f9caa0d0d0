"""Change sets once they have left a sandbox: applied to the base, shown as diffs, and undone."""
