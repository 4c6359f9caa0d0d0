"""Permission rules: their grammar, and the indexed form in which Rego matches them."""
