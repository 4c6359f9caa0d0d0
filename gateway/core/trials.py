"""A trial: a command that runs where nothing can leave, and is then judged by what it did."""

from collections.abc import Mapping

from pydantic import Field

from gateway.core.values import Frozen


class RunReport(Frozen):
    """How a command ran, for whoever decides about its changes."""

    exit_code: int | None
    timed_out: bool = False
    output: str = Field(description="The end of what it printed.")
    output_cut: bool = Field(False, description="It printed more, which the call's result has.")
    variables: Mapping[str, str | None] = Field(
        {}, description="The variables that allowing passes on to later calls. Null means unset."
    )
