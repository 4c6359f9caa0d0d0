"""Tells a receiver outside the gateway that a person is needed, as Standard Webhooks."""
