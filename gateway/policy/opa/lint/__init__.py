"""Finds mistakes in the operator's Rego before it is loaded."""
