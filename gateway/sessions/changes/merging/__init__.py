"""Merges staged work three ways with what its base has become."""
