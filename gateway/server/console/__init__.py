"""The web console: pages for the people who approve, review and audit."""
