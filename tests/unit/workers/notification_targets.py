"""A real HTTP server and a real syslog daemon, on loopback.

As a program, it serves a webhook on the port in its argument for five minutes, and prints each body.
"""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from topologies.processes import wait_until


@contextmanager
def serve_webhook(get_status=lambda: 200, port=0):
    """Yield a URL, and the list of JSON bodies posted to it. `get_status` gives each response's status."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(get_status())
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret-path", bodies
        finally:
            server.shutdown()


def find_free_port():
    """Return a TCP port that is free on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def configure_rsyslog(directory, port):
    """Return the command of an rsyslogd on `port` and on `directory/log.sock`, and its output file."""
    if not (program := shutil.which("rsyslogd") or shutil.which("rsyslogd", path="/usr/sbin")):
        pytest.skip("rsyslogd is not installed")
    (output_file := directory / "syslog.txt").touch()
    (directory / "rsyslog.conf").write_text(
        f"""global(processInternalMessages="on")
        module(load="imudp") input(type="imudp" address="127.0.0.1" port="{port}")
        module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")
        module(load="imuxsock" SysSock.Use="off") input(type="imuxsock" Socket="{directory}/log.sock")
        template(name="fields" type="string" string="%pri-text% %app-name% %msg%\\n")
        action(type="omfile" file="{output_file}" template="fields")"""
    )
    return [program, "-n", "-f", str(directory / "rsyslog.conf"), "-iNONE"], output_file


@contextmanager
def run_rsyslog(directory, port):
    """Run rsyslogd as `configure_rsyslog` describes, and yield the file that it writes."""
    command, output_file = configure_rsyslog(directory, port)
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: "start" in output_file.read_text(), "rsyslogd to start", 20)
            yield output_file
        finally:
            process.kill()


if __name__ == "__main__":
    with serve_webhook(lambda: print(json.dumps(received[-1]), flush=True) or 200, int(sys.argv[1])) as (
        _,
        received,
    ):
        time.sleep(300)
