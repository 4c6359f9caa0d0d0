"""Watching, reading and writing a folder tree, at either end of the channel.

The runner also imports these files, so they use only Python 3.9 and its standard library.
"""
