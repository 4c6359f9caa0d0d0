"""Shell text read into commands and paths, and `Bash(...)` rules made ready to match them."""

from gateway.permissions.shell.reader import read_script
from gateway.permissions.shell.rules import index_command_rules
from gateway.permissions.shell.script import Command, Script, Target

__all__ = ["Command", "Script", "Target", "index_command_rules", "read_script"]
