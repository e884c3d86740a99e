"""Mininet's prompt, extended with commands that the parent process executes."""

import signal
import sys
from functools import partial
from multiprocessing.connection import Connection

from mininet.cli import CLI
from mininet.log import output, setLogLevel
from mininet.net import Mininet


class Prompt(CLI):
    """The prompt for `net`. The constructor returns when the user exits.

    `commands` maps each extra command to its help text. These commands are forwarded to `parent`.
    """

    def __init__(self, net: Mininet, parent: Connection, commands: dict[str, str]) -> None:
        self.parent, self.commands = parent, commands
        for name, help_text in commands.items():
            setattr(self, f"do_{name}", partial(self._forward_command, name))
            setattr(self, f"help_{name}", partial(output, f"{help_text}\n"))
        setLogLevel("output")
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        super().__init__(net, stdin=sys.stdin)
        signal.signal(signal.SIGINT, previous_handler)

    def get_names(self) -> list[str]:
        """Return the attribute names that `help` and completion search, including the extra commands."""
        return [
            *super().get_names(),
            *(f"{prefix}_{name}" for name in self.commands for prefix in ("do", "help")),
        ]

    def _forward_command(self, name: str, line: str) -> None:
        # SIGINT would leave the reply unread.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.parent.send((name, line))
        self.parent.recv()
        signal.signal(signal.SIGINT, previous_handler)
