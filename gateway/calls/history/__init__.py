"""Past calls: replaying them, suggesting rules from them, and deleting old ones."""
