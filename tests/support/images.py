"""The image that tests run their sandboxes in."""

import functools
import shutil
from contextlib import closing

import docker

from gateway.sandboxes.backends.docker.image import ensure_default_image
from tests.support.needs import require


def ensure_image() -> str:
    """Builds the default image if it is missing, and returns its name."""
    require("docker")
    return _default_image()


@functools.cache
def _default_image() -> str:
    with closing(docker.from_env(timeout=600)) as client:
        # Where Debian's packages can make the image, tests have no need of a registry.
        return ensure_default_image(client.api, use_registry=not shutil.which("apt-get"))
