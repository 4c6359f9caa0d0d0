"""Notifies an external receiver when a person is needed, in the Standard Webhooks format."""
