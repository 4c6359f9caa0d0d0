"""The four-stage check. Python turns a call into facts; Rego turns facts into the verdict."""
