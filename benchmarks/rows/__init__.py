"""One function for each row (benchmark). Each takes a `Bench` and fills in a `Result`."""
