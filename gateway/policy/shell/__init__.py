"""Static analysis of shell text, and the indexing of `Bash(...)` rules for Rego.

`lexer`, `words` and `grammar` parse the text into a `syntax` tree. `reader` and `invocations` walk
the tree, tracking directories and variables (`flow`), and `commands` describes each command that
they find. Text that cannot be analysed with certainty makes the script opaque. This package gives
no verdicts: `policies/shell/` does, from these facts.
"""

from gateway.policy.shell.reader import read_script
from gateway.policy.shell.rules import index_command_rules
from gateway.policy.shell.script import Command, Script, Target

__all__ = ["Command", "Script", "Target", "index_command_rules", "read_script"]
