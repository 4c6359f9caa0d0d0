"""What other programs than git accept before the subcommand that a deny or ask rule names."""

import re
from collections.abc import Sequence

from gateway.permissions.shell.arguments import Argument
from gateway.permissions.shell.options import split_options

_CONTAINERS = "-c --context -H --host --config -l --log-level --connection --url"
_CLUSTERS = "-n --namespace --context --kube-context --kubeconfig --cluster --user --as -s --server"
_PIP = "--python --proxy --cache-dir --log --timeout --retries --cert"
# The options that take a value. Any other is taken to have none.
_VALUED = {
    "aws": "--profile --region --output --endpoint-url --query",
    "bun": "--cwd -F --filter",
    "cargo": "-C -Z --color --config",
    "docker": _CONTAINERS,
    "gcloud": "--project --account --configuration --format --verbosity",
    "gh": "-R --repo",
    "helm": _CLUSTERS,
    "kubectl": _CLUSTERS,
    "npm": "-w --workspace -C --prefix --registry --tag --access --otp --userconfig --loglevel",
    "pip": _PIP,
    "pip3": _PIP,
    "pnpm": "-F --filter -C --dir --registry --tag --access --loglevel --reporter",
    "podman": _CONTAINERS,
    "poetry": "-C --directory -P --project",
    "terraform": "",
    "uv": "--directory --project --config-file --cache-dir --color",
    "yarn": "--cwd --registry",
}
_VERSIONED_PYTHON = re.compile(r"(python3|pip3)\.\d+")


def plain_form(program: str, arguments: Sequence[Argument]) -> list[Argument] | None:
    """`pnpm publish` for `pnpm -r publish`. None if the command has no plainer form."""
    name = versioned[1] if (versioned := _VERSIONED_PYTHON.fullmatch(program)) else program
    rest = list(arguments)
    if name == "cargo" and rest and rest[0].head.startswith("+"):
        rest = rest[1:]
    if name in _VALUED:
        # With no subcommand, as in `npm --version`, the options are the command.
        rest = split_options(rest, _VALUED[name], mixed=False).operands or rest
    if name == "yarn" and len(rest) > 2 and rest[0].text == "workspace":
        rest = rest[2:]
    if name == program and len(rest) == len(arguments):
        return None
    return [Argument.literal(name), *rest]
