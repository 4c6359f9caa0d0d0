# Limits an injected git credential to fetching. The proxy gives Rego the `method` and `path` of
# each request to a host in `egress.credentials`, so this applies whichever program sends it.
package callgate.custom

deny contains sprintf("%s is read-only from the sandbox: fetch, but do not push", [input.host]) if {
	input.tool == "Network"
	input.method
	not _only_fetches
}

_only_fetches if input.method in {"GET", "HEAD"}

_only_fetches if {
	input.method == "POST"
	regex.match(`^/[\w./-]+\.git/git-upload-pack$`, input.path)
}
