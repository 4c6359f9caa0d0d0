"""Shell text read into commands and paths, and `Bash(...)` rules made ready to match them."""

from gateway.policy.shell.reader import read_script
from gateway.policy.shell.rules import index_command_rules
from gateway.policy.shell.script import Command, Script, Target

__all__ = ["Command", "Script", "Target", "index_command_rules", "read_script"]
