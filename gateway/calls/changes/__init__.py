"""A change set's life: taken from a copy, judged, journalled, applied, and perhaps undone."""
