"""The `rlbook` command. Importing a module of commands registers them with `main`."""

from rlbook.cli import inspection, policies, training
from rlbook.cli.group import main

__all__ = ["inspection", "main", "policies", "training"]
