"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

StateDir = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="DIR", help="Where the gateway keeps its state."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config file. Default: ./callgate.toml"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
