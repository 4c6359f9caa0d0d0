"""A sandbox's only access to the network: the policy-checked proxy, and WebFetch."""
