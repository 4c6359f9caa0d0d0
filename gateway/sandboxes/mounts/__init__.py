"""The file boundary: from path rules and what is on disk to mounts, kept up by watching."""
