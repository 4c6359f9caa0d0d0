"""One function a row. Each takes a `Bench`, and fills in a `Result`."""
