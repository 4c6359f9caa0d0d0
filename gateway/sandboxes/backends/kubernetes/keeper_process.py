"""What a replica execs in a keeper's pod. Its arguments are the gateway's build and a lock file."""

import fcntl
import sys

from gateway.sandboxes.backends.kubernetes import claim_files
from gateway.sandboxes.keepers import process


def main(build: str, in_use: str) -> None:
    with open(in_use, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)  # sandbox/pod/linger.py keeps the pod while this is held.
        if claim_files.build() != build:
            sys.exit(
                "Its code is not the gateway's: build sandbox.kubernetes.keeper_image from the "
                "same source, under a tag that no other build has had"
            )
        try:
            claim_files.make_folders()
        except OSError as error:
            sys.exit(f"The workspace's claim cannot be written: {error.strerror}")
        process.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
