"""The HTTP API. It translates requests for the services, and makes no policy decisions."""
