"""A trial: a command that runs where nothing can leave, and is then judged by what it did."""

from collections.abc import Mapping

from pydantic import Field

from gateway.core.errors import CallgateError
from gateway.core.grants import GrantRule
from gateway.core.values import Frozen

NEEDS_MORE = (
    "This ran as a trial, with no network, a read-only $HOME and no hard links. Only if that is "
    'why it failed, send it again with "trial": false, which asks a person.'
)


class Trial(Frozen):
    """The terms on which a call is tried."""

    # Its changes will need approval, so no background job may run beside it.
    alone: bool
    # The standing approval to offer, once its `changes` are known.
    offer: GrantRule | None = None
    # What each standing approval of this command lets it change, by the grant's id.
    granted: Mapping[str, tuple[str, ...]] = {}


class NeedsFullRun(CallgateError):
    """A trial cannot show what the command does, so a person is asked about its text.

    The detail is a clause, such as "its trial tried to reach example.com".
    """


class RunReport(Frozen):
    """How a command ran, for whoever decides about its changes."""

    exit_code: int | None
    timed_out: bool = False
    output: str = Field(description="The end of what it printed.")
    output_cut: bool = Field(False, description="It printed more than this.")
    variables: Mapping[str, str | None] = Field(
        {}, description="The variables that allowing passes on to later calls. Null means unset."
    )
