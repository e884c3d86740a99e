"""Unauthorised switches, and switches that send malformed messages."""

import socket
import ssl
import subprocess

import pytest

from benchmarks.fake_switch import FakeSwitch, build_message, generate_flow_stats
from topologies.processes import wait_until


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_malformed_replies_are_logged_and_do_not_affect_other_switches(testbed, framework):
    client, server = testbed.add_hosts(1, 1)
    controller, valid_reply = testbed.start_controller(), generate_flow_stats(1000, 0)
    replies = [valid_reply[:-3], b"\0\0" + valid_reply[2:], valid_reply[:50] + b"\xff\xff" + valid_reply[52:]]
    malformed_switch = FakeSwitch(testbed.port, 9, lambda: replies.pop() if replies else valid_reply)
    for cause in ("does not fit", "invalid length", "truncated"):
        controller.wait_for_log(f"switch 9 sent a malformed reply to a poll: .*{cause}")
    # Send empty replies, so that the next messages cannot interleave with one.
    malformed_switch.get_flow_stats = bytes
    controller.wait_for_poll()
    malformed_switch.sock.sendall(
        build_message(11, 0, b"\x1d\x58" + bytes(9)) + build_message(10, 0, b"short")
    )
    controller.wait_for_log("switch 9 sent a malformed message", 2)
    malformed_switch.get_flow_stats = lambda: valid_reply
    assert client.can_reach(server)
    controller.wait_for_poll(lambda poll: len(poll.entries) == 1001)
    malformed_switch.disconnect()
    controller.wait_for_log("switch 9 has disconnected")


def create_certificate(directory, name):
    """Write a self-signed certificate for `name` to `directory`; return the key and certificate paths."""
    key_path, certificate_path = directory / f"{name}.key", directory / f"{name}.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2".split()  # noqa: SIM905
    subprocess.run(
        [*command, "-subj", f"/CN={name}", "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )
    return str(key_path), str(certificate_path)


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_tls_accepts_only_switches_with_trusted_certificate(testbed, framework):
    testbed.add_hosts(1, 2)
    controller_files, switch_files, untrusted_files = (
        create_certificate(testbed.ovs.directory, name) for name in ("controller", "switch", "untrusted")
    )
    testbed.ovs.run_vsctl("set-ssl", *switch_files, controller_files[1])
    controller = testbed.spawn_controller(
        arguments=[
            "--ctl-privkey",
            controller_files[0],
            "--ctl-cert",
            controller_files[1],
            "--ca-certs",
            switch_files[1],
        ]
    )
    testbed.connect_switches(scheme="ssl")
    controller.wait_for_log("switch . is ready", 2)

    context = ssl.create_default_context(cafile=controller_files[1])
    context.check_hostname = False
    context.load_cert_chain(*reversed(untrusted_files))
    with (
        pytest.raises(OSError),
        context.wrap_socket(socket.create_connection(("127.0.0.1", testbed.port))) as sock,
    ):
        sock.recv(8)
    wait_until(lambda: "refused the switch at 127.0.0.1" in controller.log, "the refusal")
