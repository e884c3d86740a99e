"""LLDP probes for link discovery. Each is signed and timestamped, so a host cannot spoof one."""

import hmac
import secrets
import struct

from detectors.rules import SwitchPort
from ryu_app.openflow.parameters import MAX_PROBE_AGE_SECONDS

PROBE_SOURCE_MAC = "02:00:00:00:1d:50"

_PAYLOAD = struct.Struct("!QId")  # datapath id, output port and send time
_SIGNATURE_BYTES = 16
# The Ethernet header, the Chassis ID TLV, and the header of the Port ID TLV that holds the signed payload.
_PREFIX = bytes.fromhex(
    f"0180c200000e {PROBE_SOURCE_MAC.replace(':', '')} 88cc 0208 07 {b'ryu-ids'.hex()} 0425 07"
)
_SUFFIX = bytes.fromhex("0602 000a 0000")  # the TTL and End TLVs


def is_probe(frame: bytes) -> bool:
    """Return whether `frame` has the header of a ryu-ids probe. The signature is not checked."""
    return frame.startswith(_PREFIX)


class LldpSigner:
    """Builds and verifies probes with a random HMAC key that lasts as long as the instance."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def build_probe(self, now: float, switch_port: SwitchPort) -> bytes:
        """Return the frame to send out of `switch_port` at `now`."""
        return self._build_signed_frame(_PAYLOAD.pack(*switch_port, now))

    def verify_probe(self, now: float, frame: bytes) -> SwitchPort | None:
        """Return the port that sent `frame`, or None if its signature is invalid or has expired by `now`."""
        payload = frame[len(_PREFIX) :][: _PAYLOAD.size].ljust(_PAYLOAD.size)
        expected = self._build_signed_frame(payload)
        datapath_id, port, send_time = _PAYLOAD.unpack(payload)
        if hmac.compare_digest(expected, frame[: len(expected)]) and now - send_time < MAX_PROBE_AGE_SECONDS:
            return datapath_id, port
        return None

    def _build_signed_frame(self, payload: bytes) -> bytes:
        return _PREFIX + payload + hmac.digest(self._key, payload, "sha256")[:_SIGNATURE_BYTES] + _SUFFIX
