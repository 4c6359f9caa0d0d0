"""The confirmation stage: pending approvals and standing grants."""
