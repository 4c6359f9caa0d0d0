"""The Kubernetes backend. Only `config` may be imported without the `kubernetes` extra."""
