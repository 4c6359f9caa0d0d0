"""The audit log (events in HMAC hash chains), secret redaction and telemetry."""
