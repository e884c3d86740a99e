"""The commands that `ryu-ids lab` adds to Mininet's prompt."""

import shlex
import signal
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from inspect import signature

from detectors.errors import InputError
from detectors.formatting import format_event
from ryu_app.api.client import ApiClient
from topologies.lab import Lab
from topologies.processes import wait_until
from topologies.scenarios import ATTACKS, BENIGN

_FORWARDED_COMMANDS = (
    "scenarios",
    "status",
    "alerts",
    "blocks",
    "block",
    "unblock",
    "feedback",
    "verdicts",
    "withdraw",
    "baseline",
    "history",
    "models",
)


class LabShell:
    """Executes the commands that the prompt inside `lab` sends to this process."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._commands: dict[str, tuple[Callable[..., None], str]] = {
            "attack": (
                self._start_attack,
                "attack NAME ATTACKER VICTIM: start an attack; `scenarios` lists them",
            ),
            "traffic": (
                self._start_traffic,
                "traffic NAME [HOST...]: start benign traffic among these hosts, or all",
            ),
            "stop": (self._stop_scenarios, "stop [NAME]: end a scenario, or all of them"),
            "await": (
                self._wait_for_block,
                "await [HOST]: wait up to a minute until this host, or any, is blocked",
            ),
            "rules": (self._print_rules, "rules: show the blocks as entries of the switches"),
        }
        for name in _FORWARDED_COMMANDS:
            self._commands[name] = partial(self._forward_command, name), f"the same as `ryu-ids {name}`"

    def run_prompt(self) -> None:
        """Serve commands until the user leaves the prompt."""
        network = self._lab.start()
        print(f"Hosts: {', '.join(f'{host.name} ({host.ip})' for host in network.hosts.values())}")
        print(f"Dashboard: {wait_until(self._get_dashboard_url, 'the dashboard')}")
        print(f"Log: {self._lab.controller.log_path}")
        print("Try `pingall`, `attack syn-flood h1 h2`, `blocks` and `help`. Leave with `exit`.", flush=True)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for what the user runs at the prompt
        network.connection.send({name: text for name, (_, text) in self._commands.items()})
        while request := network.receive_message():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                self._execute_command(*request)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            print(end="", flush=True)
            network.connection.send(None)

    def _get_dashboard_url(self) -> str | None:
        with suppress(InputError):
            return ApiClient(self._lab.start().state_directory).dashboard_url
        return None

    def _execute_command(self, name: str, line: str) -> None:
        command, usage = self._commands[name]
        try:
            words = shlex.split(line)
            signature(command).bind(*words)
        except TypeError, ValueError:
            print(f"*** usage: {usage}")
            return
        try:
            command(*words)
        except (InputError, AssertionError) as error:
            print(f"*** {error}")

    def _start_attack(self, name: str, attacker: str, victim: str) -> None:
        self._play_scenario(name, ATTACKS, attacker, victim)

    def _start_traffic(self, name: str, *hosts: str) -> None:
        self._play_scenario(name, BENIGN, *hosts)

    def _play_scenario(self, name: str, choices: Collection[str], *hosts: str) -> None:
        if name not in choices:
            raise InputError(f"{name!r} is none of {', '.join(choices)}")
        scenario = self._lab.play(name, *hosts)
        print(f"Playing {name} on {' '.join(scenario.host_names)} for {scenario.duration_seconds:.0f} s.")

    def _stop_scenarios(self, name: str | None = None) -> None:
        selected = [
            scenario
            for scenario in self._lab.background_scenarios
            if scenario.is_running and name in (None, scenario.name)
        ]
        for scenario in selected:
            scenario.stop()
        print(f"Stopped {', '.join(scenario.name for scenario in selected) or 'nothing'}.")

    def _wait_for_block(self, host: str | None = None) -> None:
        print(format_event(self._lab.wait_for_block(host and self._lab.host(host).name, timeout=60)))

    def _print_rules(self) -> None:
        print("\n".join(self._lab.rules()) or "No switch holds a block.")

    def _forward_command(self, name: str, *words: str) -> None:
        hosts = self._lab.start().hosts
        arguments = [hosts[word].ip or word if word in hosts else word for word in words]
        print(self._lab.run("c0", shlex.join(["ryu-ids", name, *arguments])).stdout, end="")
