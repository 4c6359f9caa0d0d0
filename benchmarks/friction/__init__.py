"""Scripted working sessions, which a model wrote, and what plays them."""
