"""The gateway's machine: the calls that differ between systems, and how its disks name files."""
