import json
import shlex
import sys
from pathlib import Path

from detectors.events import Alert


def format_tool_command(function_name, *arguments):
    """Return the shell command that calls `function_name` of traffic_tool.py with `arguments`."""
    tool_path = Path(__file__).with_name("traffic_tool.py")
    return shlex.join([sys.executable, "-IS", str(tool_path), function_name, json.dumps(arguments)])


def list_alerts(lab, host):
    switch_port = lab.host(host).switch, lab.host(host).port
    return [
        event
        for event in lab.events
        if isinstance(event, Alert) and (event.switch, event.port) == switch_port
    ]
