"""Runs the tutorial's commands in a pseudo-terminal, and compares their output with the page."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import httpx

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
SHELL_PROMPT = "ready> "


class Terminal:
    def __init__(self, directory):
        self.master_fd, slave_fd = pty.openpty()
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PS1": SHELL_PROMPT, "TERM": "dumb", "HOME": str(directory)}
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting"]
        self.shell = subprocess.Popen(
            shell, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, cwd=directory, env=environment
        )
        os.close(slave_fd)
        self.read_until_prompt()

    def read_until_prompt(self):
        output = b""
        while not output.endswith((SHELL_PROMPT.encode(), b"mininet> ")):
            assert select.select([self.master_fd], [], [], 200)[0], (
                f"timed out waiting for a prompt after {output}"
            )
            output += os.read(self.master_fd, 1 << 16)
        return output.decode()

    def run_command(self, command):
        os.write(self.master_fd, f"{command}\n".encode())
        return self.read_until_prompt()

    def close(self):
        os.close(self.master_fd)
        self.shell.wait()


def test_tutorial_commands_produce_documented_output(tmp_path):
    (tmp_path / "test_scan.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    terminal = Terminal(tmp_path)
    try:
        for line in "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)).splitlines():
            if command := re.match(r"(?:\$|mininet>) (.*)", line):
                output = terminal.run_command(command[1])
                assert "Traceback" not in output
                if link := re.search(r"Dashboard: (\S+)/#token=(\S+)", output):
                    headers = {"Authorization": f"Bearer {link[2]}"}
                    assert httpx.get(
                        f"{link[1]}/api/status", headers=headers, trust_env=False, timeout=60
                    ).json()["ready"]
            else:
                assert re.search(".*".join(map(re.escape, line.split("..."))), output), f"{line}\n{output}"
    finally:
        terminal.close()
    [flow_dump] = Path(re.search(r"tables are in (\S+)", output)[1]).glob("s1.flows")
    assert (
        "actions=" in flow_dump.read_text()
        and "would drop" in (flow_dump.parent / "controller.log").read_text()
    )
