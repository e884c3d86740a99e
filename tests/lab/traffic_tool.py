"""Servers, clients and spoofed senders for lab hosts. Each load has a fixed count and rate."""

import asyncio
import json
import random
import socket
import struct
import sys
import time
from contextlib import suppress
from ipaddress import ip_address, ip_network

CONNECTION_TIMEOUT_SECONDS = 8
LAB_NETWORK = ip_network("10.0.0.0/8")


async def serve_ports(*ports):
    """Answer one request per connection on `ports`, until terminated."""

    async def answer_request(reader, writer):
        with suppress(OSError):
            if await reader.read(4096):
                writer.write(bytes(900))
        writer.close()

    for port in ports:
        await asyncio.start_server(answer_request, "0.0.0.0", port, backlog=4096, reuse_address=True)
    await asyncio.sleep(600)


async def open_connections(target, port, count, rate, first_source=None):
    """Print how many of `count` requests are answered. With `first_source`, each has a new address."""

    async def send_request(index):
        await asyncio.sleep(index / rate)
        source = (str(ip_address(first_source) + index), 0) if first_source else None
        with suppress(OSError):
            async with asyncio.timeout(CONNECTION_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection(target, port, local_addr=source)
                writer.write(bytes(200))
                response = await reader.read()
                writer.close()
                return bool(response)
        return False

    print(sum(await asyncio.gather(*map(send_request, range(count)))))


async def send_spoofed_syns(target, ports, count, rate, sources):
    """Send `count` SYNs to random `ports`, from random addresses of the network `sources`."""
    rng, network, start_time = random.Random(0), ip_network(sources), time.monotonic()
    assert network.subnet_of(LAB_NETWORK) and ip_address(target) in LAB_NETWORK
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw_socket:
        for index in range(count):
            await asyncio.sleep(start_time + index / rate - time.monotonic())
            source = network[rng.randrange(1, network.num_addresses - 1)]
            addresses = source.packed + ip_address(target).packed
            fields = rng.randrange(32768, 61000), rng.randint(*ports), rng.getrandbits(32), 0, 0x5002, 1024
            segment = struct.pack("!HHIIHH", *fields)
            checksum = 0xFFFF - int.from_bytes(addresses + struct.pack("!HH", 6, 20) + segment) % 0xFFFF
            header = struct.pack("!HHIBBH", 0x4500, 40, 0, 64, 6, 0) + addresses
            raw_socket.sendto(header + segment + struct.pack("!HH", checksum, 0), (target, 0))


async def announce_hosts(interface, target, first_source, count):
    """Ask for `target` in ARP from `count` new MACs, with consecutive addresses from `first_source`."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw_socket:
        raw_socket.bind((interface, 0))
        for source in (ip_address(first_source) + index for index in range(count)):
            assert source in LAB_NETWORK and ip_address(target) in LAB_NETWORK
            mac = b"\2\0" + source.packed
            header = b"\xff" * 6 + mac + struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1)
            raw_socket.send(header + mac + source.packed + bytes(6) + ip_address(target).packed)
            await asyncio.sleep(0.02)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))
