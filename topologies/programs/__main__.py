"""Record programs in a sealed lab: scripts/record-programs [NAME...]"""

import argparse
import io
import lzma
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from operator import itemgetter
from pathlib import Path

import dpkt

from topologies.network.namespaces import Network
from topologies.processes import LabError, spawn_process, wait_until
from topologies.programs.registry import PROGRAMS, Program

SNAP_BYTES = 66  # Ethernet, IPv4 and a TCP header without options
MAX_PACKETS_PER_HOST = 20_000
SERVER_START_SECONDS = 3
PARALLEL_LABS = 4
_SHELL_FUNCTIONS = Path(__file__).with_name("functions.sh")


def record_program(program: Program) -> str:
    """Run `program` in a new lab without a controller, save its capture, and return a summary line."""
    with closing(Network("star,8")) as network:
        network.ovs.run_ofctl("add-flow", "s1", "actions=normal")
        _start_scripts(network, program.servers)
        time.sleep(SERVER_START_SECONDS)
        # Each host captures what it sends, so that every frame is recorded once.
        capture = f"tcpdump -Z root -U -Q out -i $INTERFACE -s {SNAP_BYTES} -c {MAX_PACKETS_PER_HOST}"
        _start_scripts(network, {" ".join(network.hosts): f"{capture} -w sent.pcap"})
        captures = [network.directory / name / "sent.pcap" for name in network.hosts]
        wait_until(lambda: all(map(Path.exists, captures)), "tcpdump to start")
        scripts = program.clients | ({"h1": program.attack} if program.attack else {})
        deadline = time.monotonic() + program.seconds
        for process in _start_scripts(network, scripts):
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        time.sleep(2)  # tcpdump's buffer timeout is 1 s
        packets = sorted((packet for path in captures for packet in _read_packets(path)), key=itemgetter(0))
    if not packets:
        raise LabError(f"{program.name} sent no packet; are its programs installed?")
    program.recording_path.write_bytes(lzma.compress(_encode_capture(packets)))
    return f"{program.name}: {len(packets):,} packets in {packets[-1][0] - packets[0][0]:.0f} s"


def _start_scripts(network: Network, scripts: dict[str, str]) -> list[subprocess.Popen[bytes]]:
    """Start each script on its hosts, in a directory of each host's own. They end with the lab."""
    processes = []
    for names, script in scripts.items():
        for host in (network.hosts[name] for name in names.split()):
            (directory := network.directory / host.name).mkdir(exist_ok=True)
            command = ["env", f"--chdir={directory}", f"INTERFACE={host.interface}", "bash", "-c"]
            command = network.wrap_command([*command, f"{_SHELL_FUNCTIONS.read_text()}\n{script}"], host)
            processes.append(spawn_process(command, directory / "log", env=network.environment))
    return processes


def _read_packets(path: Path) -> list[tuple[float, int, bytes]]:
    """Return the time, length on the wire and captured bytes of each packet in the pcap file `path`."""
    stream, packets = io.BytesIO(path.read_bytes()[dpkt.pcap.LEFileHdr.__hdr_len__ :]), []
    with suppress(dpkt.NeedData):
        while True:
            header = dpkt.pcap.LEPktHdr(stream.read(dpkt.pcap.LEPktHdr.__hdr_len__))
            packets.append((header.tv_sec + header.tv_usec / 1e6, header.len, stream.read(header.caplen)))
    return packets


def _encode_capture(packets: list[tuple[float, int, bytes]]) -> bytes:
    """Return a pcap file of `packets` that starts at time 0. dpkt's writer would lose the wire lengths."""
    parts = [bytes(dpkt.pcap.LEFileHdr(snaplen=SNAP_BYTES))]
    for timestamp, length, frame in packets:
        seconds, microseconds = divmod(round((timestamp - packets[0][0]) * 1e6), 10**6)
        header = dpkt.pcap.LEPktHdr(tv_sec=seconds, tv_usec=microseconds, caplen=len(frame), len=length)
        parts += bytes(header), frame
    return b"".join(parts)


def main() -> None:
    """Record the programs that the command line names, or all of them."""
    parser = argparse.ArgumentParser("scripts/record-programs", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(PROGRAMS), metavar="NAME")
    programs = [PROGRAMS[name] for name in parser.parse_args().names or PROGRAMS]
    try:
        with ThreadPoolExecutor(PARALLEL_LABS) as pool:
            for summary in pool.map(record_program, programs):
                print(summary, flush=True)
    except LabError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
