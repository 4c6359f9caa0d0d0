"""Bounds the disk that sessions take: a limit for each, and a floor of free space for all."""
