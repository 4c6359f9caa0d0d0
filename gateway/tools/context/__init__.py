"""What an agent loop should tell its model about a session."""
