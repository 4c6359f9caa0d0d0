"""Frozen types, errors and the protocols through which packages meet. No I/O."""
