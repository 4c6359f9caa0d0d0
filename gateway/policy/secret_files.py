"""The built-in list of secret files, which are hidden by default. No I/O.

Each glob matches files at any depth and in any letter case. `*` does not match `/`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.core.boundary import DEPENDENCY_FOLDERS
from gateway.core.path_pattern import PathPattern, folded
from gateway.policy.path_sets import either, pieces_of

SECRETS_RULE = "the built-in list of secret files"

_DOTENV = """
    .env .env.* .env-* .env_* .env~ *.env *.env.local *.env.bak *.env.backup *.env.old
    .envrc.local .envrc.private .dev.vars .dev.vars.* .streamlit/secrets.toml
"""
_KEYS = """
    *.key *.pem *.p8 *.p12 *.pfx *.pkcs12 *.ppk *.jks *.jceks *.bks *.keystore *.kdbx *.keytab
    *.ovpn id_rsa* id_dsa* id_ecdsa* id_ed25519* .ssh/* secring.gpg .gnupg/private-keys-v1.d/*
    key.properties keystore.properties
"""
_CLOUDS = """
    .aws/credentials .aws/config .aws/sso/cache/* .aws/cli/cache/* .boto .s3cfg rclone.conf
    .azure/accessTokens.json .azure/msal_token_cache.* .azure/service_principal_entries.*
    gcloud/credentials.db gcloud/access_tokens.db gcloud/legacy_credentials/*/*
    application_default_credentials.json credentials.json .credentials.json client_secret*.json
    service-account*.json service_account*.json serviceAccountKey.json *-firebase-adminsdk-*.json
    .oci/config .vault-token .config/gh/hosts.yml .codex/auth.json
"""
_CLUSTERS = """
    .kube/config kubeconfig kubeconfig.yaml kubeconfig.yml *.kubeconfig talosconfig
    .docker/config.json .dockercfg
"""
_DATABASES = ".pgpass pgpass.conf .pg_service.conf .my.cnf .mylogin.cnf .htpasswd"
_PACKAGES = """
    .npmrc .pypirc .netrc _netrc .git-credentials .gem/credentials .cargo/credentials
    .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties .composer/auth.json
    pypoetry/auth.toml
"""
_TERRAFORM = "*.tfstate *.tfstate.* .terraformrc credentials.tfrc.json"

_EXAMPLE_WORDS = ("example", "sample", "template", "tmpl", "tpl", "dist", "schema")
_EXAMPLE_FORMS = ("*.{}", ".env-{}", ".env_{}", "{}.env", "*.{}.env")
# Public, and needed for TLS or SSH to work.
_PUBLIC = "*.pub cacert.pem ca-bundle.pem roots.pem known_hosts authorized_keys"
# Third-party code, and git's own files: a branch may be named `fix.env`.
_SKIPPED_FOLDERS = (*sorted(DEPENDENCY_FOLDERS), "vendor", ".pixi", ".git")


def secret_patterns(roots: Iterable[str], reopened: Sequence[str]) -> Iterator[PathPattern]:
    """One pattern for each root. `reopened` are regexes from the operator's `!` rules."""
    for root in roots:
        either_root = "|".join(map(re.escape, dict.fromkeys((root, folded(root)))))
        below = f"(?s)^(?:{either_root})(?:/.*)?/"
        spared = (f"{below}(?:{_NOT_SECRET})$", *reopened)
        yield PathPattern(
            SECRETS_RULE, f"{below}{_SECRET}$", (), spared, root, wildcard=True, folds=True
        )


def _any_file(globs: Sequence[str]) -> str:
    """Globs that start with `*` share one wildcard, since a scan tries this on every file."""
    endings = [glob[1:] for glob in globs if glob.startswith("*")]
    others = [glob for glob in globs if not glob.startswith("*")]
    return f"(?i:{either(others)}|[^/]*(?:{either(endings)}))"


SECRET_GLOBS = (
    f"{_DOTENV} {_KEYS} {_CLOUDS} {_CLUSTERS} {_DATABASES} {_PACKAGES} {_TERRAFORM}".split()
)
_SECRET = _any_file(SECRET_GLOBS)
# Every secret's path contains one of these, in some letter case.
SECRET_PIECES = pieces_of(SECRET_GLOBS)
_EXAMPLES = [form.format(word) for form in _EXAMPLE_FORMS for word in _EXAMPLE_WORDS]
_NOT_SECRET = f"{_any_file([*_EXAMPLES, *_PUBLIC.split()])}|(?:{either(_SKIPPED_FOLDERS)})/.*"
