"""The console's routes. They read and act through the gateway's own API."""
