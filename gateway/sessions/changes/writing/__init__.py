"""The parts of `BaseWriter`. All of it blocks."""
