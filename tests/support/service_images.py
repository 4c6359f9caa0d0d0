"""The images of a deployment, built with no container registry.

The gateway's comes from the real Dockerfile, on a stand-in for the Python image. OPA's and
PostgreSQL's hold the real programs where the official images have them.
"""

import fcntl
import functools
import ssl
import subprocess
import tempfile
from pathlib import Path

import platformdirs

from tests.support.conda import INSTALL
from tests.support.images import ensure_image

ROOT = Path(__file__).parents[2]

# Downloads trust what this machine trusts, since it may be behind a mirror.
_PYTHON = """
FROM {base}
COPY trusted.crt /etc/ssl/certs/ca-certificates.crt
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
"""
# No shell, as in the official one. conda-forge's build needs the loader and no library.
_OPA = """
FROM {gateway} AS parts
RUN mkdir /tmp/root && cp /opt/callgate/bin/opa /tmp/root && cp --parents /lib*/ld-linux* /tmp/root
FROM scratch
COPY --from=parts /tmp/root /
USER 1000:1000
ENTRYPOINT ["/opa"]
"""
_POSTGRES = """
FROM {python}
COPY install.py entrypoint /
RUN python3 -m venv /tmp/installer && /tmp/installer/bin/pip install --no-cache-dir {rattler} \\
    && HOME=/tmp /tmp/installer/bin/python /install.py /opt/postgresql 'postgresql 17.*' \\
    && find /tmp -mindepth 1 -delete \\
    && echo postgres:x:999:999::/tmp:/bin/bash >>/etc/passwd \\
    && install --directory --owner 999 --mode 700 /var/lib/postgresql/data
ENV PATH=/opt/postgresql/bin:$PATH PGDATA=/var/lib/postgresql/data
USER 999
STOPSIGNAL SIGINT
ENTRYPOINT ["bash", "/entrypoint"]
"""
_POSTGRES_ENTRYPOINT = """
set -eu
if [ ! -e "$PGDATA/PG_VERSION" ]; then
  initdb --username "$POSTGRES_USER" --pwfile <(printf %s "$POSTGRES_PASSWORD") --encoding UTF8
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  postgres --single postgres <<<"CREATE DATABASE $POSTGRES_DB"
fi
exec postgres -h '*'
"""


@functools.cache
def gateway_image():
    recipe = ["--file", ROOT / "deploy/gateway.Dockerfile"]
    return _build("gateway", ROOT, *recipe, "--build-arg", f"PYTHON_IMAGE={python_image()}")


@functools.cache
def opa_image():
    return _build_from("opa", _OPA.format(gateway=gateway_image()))


@functools.cache
def postgres_image():
    pins = (ROOT / "requirements.txt").read_text().split()
    [rattler] = [pin for pin in pins if pin.startswith("py-rattler==")]
    files = {"install.py": INSTALL, "entrypoint": _POSTGRES_ENTRYPOINT}
    return _build_from("postgres", _POSTGRES.format(python=python_image(), rattler=rattler), files)


@functools.cache
def python_image():
    trusted = Path(ssl.get_default_verify_paths().cafile).read_text()
    return _build_from("python", _PYTHON.format(base=ensure_image()), {"trusted.crt": trusted})


def _build_from(name, dockerfile, files=None):
    with tempfile.TemporaryDirectory(prefix="callgate-build-") as folder:
        for file, text in {"Dockerfile": dockerfile, **(files or {})}.items():
            Path(folder, file).write_text(text)
        return _build(name, folder)


def _build(name, context, *options):
    tag = f"callgate-test-{name}:local"
    command = ["docker", "build", "--force-rm", "--network=host", "--tag", tag, *options, context]
    locks = platformdirs.user_cache_path("callgate", ensure_exists=True)
    # Compose and Kubernetes run side by side. The second to ask finds the first one's layers.
    with (locks / f"image-{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        built = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert built.returncode == 0, built.stdout[-4000:]
    return tag
