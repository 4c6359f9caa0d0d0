"""The files and variables that make a sandbox's programs use the proxy and trust its CAs."""

from collections.abc import Sequence

from gateway.core.network import PROXY_PORT, SANDBOX_FILES_DIR
from gateway.sandboxes.egress.trust import java_truststore, pem_bundle

BUNDLE_FILE = "ca-bundle.pem"
TRUSTSTORE_FILE = "truststore.p12"

_PROXY_HOST = "127.0.0.1"
# Loopback bypasses the proxy, to reach servers that the agent starts in the sandbox. The gateway's
# own loopback is never reachable.
_NO_PROXY = "localhost,.localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8"
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def sandbox_files(roots: Sequence[bytes]) -> dict[str, bytes]:
    return {BUNDLE_FILE: pem_bundle(roots), TRUSTSTORE_FILE: java_truststore(roots)}


def sandbox_env(port: int = PROXY_PORT, files_dir: str = SANDBOX_FILES_DIR) -> dict[str, str]:
    url = f"http://{_PROXY_HOST}:{port}"
    proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": _NO_PROXY}
    java = {
        "http.proxyHost": _PROXY_HOST,
        "http.proxyPort": port,
        "https.proxyHost": _PROXY_HOST,
        "https.proxyPort": port,
        "http.nonProxyHosts": "localhost|*.localhost|127.*|[::1]|0.0.0.0",
        "javax.net.ssl.trustStore": f"{files_dir}/{TRUSTSTORE_FILE}",
        # Without this, Maven ignores the JVM's proxy settings.
        "aether.connector.http.useSystemProperties": "true",
    }
    return {
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        **dict.fromkeys(_BUNDLE_VARIABLES, f"{files_dir}/{BUNDLE_FILE}"),
        "NODE_USE_ENV_PROXY": "1",
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        "JAVA_TOOL_OPTIONS": " ".join(f"-D{name}={value}" for name, value in java.items()),
    }
