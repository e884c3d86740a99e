"""The tag that identifies a replayed frame: a marker and a serial number, in fields that no flow matches."""

import ctypes
import socket
import struct

TAG_MARKER = 77
SERIAL_MODULUS = 1 << 16
TAG_HEADER_BYTES = 38  # the prefix of a frame that contains its tag

ETHERTYPE_IPV4, ETHERTYPE_ARP, ETHERTYPE_IPV6 = 0x0800, 0x0806, 0x86DD
# Offsets of the marker and the serial number in a frame without a VLAN header. The marker is the hop limit,
# and the serial number is the identification or the flow label. ARP has both in the target hardware address.
_TAG_OFFSETS = frozendict({ETHERTYPE_IPV4: (22, 18), ETHERTYPE_IPV6: (21, 16), ETHERTYPE_ARP: (32, 36)})
_SO_ATTACH_FILTER = 26
_TC_ACT_OK, _TC_ACT_SHOT = 0, 2


def read_serial(frame: bytes) -> int:
    """Return the serial number of `frame`. Linux strips VLAN headers before raw sockets and filters."""
    _, offset = _TAG_OFFSETS[int.from_bytes(frame[12:14])]
    return int.from_bytes(frame[offset : offset + 2])


def attach_tag_filter(raw_socket: socket.socket) -> None:
    """Make `raw_socket` receive only tagged frames, truncated to TAG_HEADER_BYTES."""
    program = _build_bpf_program(tagged_result=TAG_HEADER_BYTES, other_result=0)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    raw_socket.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
    )


def build_ingress_drop_command(interface: str) -> str:
    """Return a shell command that drops tagged frames on `interface`, so the kernel never answers them."""
    program = _build_bpf_program(tagged_result=_TC_ACT_SHOT, other_result=_TC_ACT_OK)
    code = ",".join([str(len(program)), *(" ".join(map(str, instruction)) for instruction in program)])
    target = f"dev {interface} ingress"
    return f"tc qdisc add {target}; tc filter add {target} bpf da bytecode '{code}'"


def _build_bpf_program(tagged_result: int, other_result: int) -> list[tuple[int, int, int, int]]:
    """Return classic BPF code that returns `tagged_result` for a tagged frame, else `other_result`."""
    load_halfword, load_byte, jump_if_equal, return_value = 0x28, 0x30, 0x15, 0x06
    program = []
    for ethertype, (marker_offset, _) in _TAG_OFFSETS.items():
        program += [(load_halfword, 0, 0, 12), (jump_if_equal, 0, 3, ethertype)]
        program += [(load_byte, 0, 0, marker_offset), (jump_if_equal, 0, 1, TAG_MARKER)]
        program += [(return_value, 0, 0, tagged_result)]
    return [*program, (return_value, 0, 0, other_result)]
