"""The OpenFlow channel to one switch: assigns xids, and matches each reply or error to its request."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ryu_app.framework import ofp, parser, serialize_message
from ryu_app.openflow.decode import MalformedMessageError
from ryu_app.openflow.parameters import MAX_REPLY_PARTS, REPLY_TIMEOUT_SECONDS
from ryu_app.openflow.tables import Message

_XID_RANGE = 1 << 30
_ALREADY_EXISTS_ERRORS = frozenset(
    {
        (ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_GROUP_EXISTS),
        (ofp.OFPET_METER_MOD_FAILED, ofp.OFPMMFC_METER_EXISTS),
    }
)


@dataclass(slots=True)
class RequestResult:
    """The result of one multipart request, or of a batch of messages that ends with a barrier."""

    description: str  # the operation, for error messages
    request_time: float
    callback: Callable[[RequestResult], None] | None
    messages: dict[int, Message]  # by xid
    parts: list[memoryview] = field(default_factory=list)
    error: str | None = None
    timed_out: bool = False

    @property
    def body(self) -> bytes:
        """The concatenated bodies of the multipart reply."""
        return b"".join(self.parts)

    def format_error(self) -> str:
        """Return the log message for a failed request."""
        return f"failed at {self.description}: {self.error}"


class Channel:
    """Serializes messages into `send_buffer`, and tracks the pending requests.

    Xids start at `first_xid`, which must be far from the xids of other apps. `report_error` is called with
    the message of each error that no callback handles.
    """

    def __init__(self, first_xid: int, report_error: Callable[[str], None]) -> None:
        self.send_buffer = bytearray()
        self._first_xid, self._sent_count, self._report_error = first_xid, 0, report_error
        self._pending: dict[int, RequestResult] = {}

    def send_messages(self, messages: Sequence[Message]) -> dict[int, Message]:
        """Queue `messages` without tracking a reply, and return them by xid."""
        messages_by_xid = {}
        for message in messages:
            xid = (self._first_xid + self._sent_count % _XID_RANGE) % 2**32
            self._sent_count += 1
            self.send_buffer += serialize_message(message, xid)
            messages_by_xid[xid] = message
        return messages_by_xid

    def send_request(
        self,
        now: float,
        description: str,
        messages: Sequence[Message],
        callback: Callable[[RequestResult], None] | None = None,
    ) -> None:
        """Queue `messages`, followed by a barrier unless they are a single multipart request.

        `callback` is called exactly once: on success, on an error or on a timeout. Without a `callback`, a
        failure goes to `report_error`. `description` names the operation in error messages.
        """
        if not (len(messages) == 1 and isinstance(messages[0], parser.OFPMultipartRequest)):
            messages = [*messages, parser.OFPBarrierRequest(None)]
        result = RequestResult(description, now, callback, self.send_messages(messages))
        self._pending |= dict.fromkeys(result.messages, result)

    def handle_reply(self, data: bytes) -> bool:
        """Process the reply or error message `data`. Return False if its xid belongs to another app."""
        _, message_type, _, xid = struct.unpack_from("!BBHI", data)
        if (xid - self._first_xid) % 2**32 >= _XID_RANGE:
            return False
        if not (result := self._pending.get(xid)):
            if message_type == ofp.OFPT_ERROR:
                self._report_error(f"rejected a message: {_parse_error_name(data)}")
            return True
        is_last = xid == next(reversed(result.messages))
        if message_type == ofp.OFPT_ERROR:
            if name := _parse_error_name(data):
                result.error = result.error or f"{name}, for {_describe_message(result.messages[xid])}"
        elif message_type == ofp.OFPT_MULTIPART_REPLY:
            if len(data) < ofp.OFP_MULTIPART_REPLY_SIZE or len(result.parts) == MAX_REPLY_PARTS:
                result.error = f"the reply is truncated or has more than {MAX_REPLY_PARTS} parts"
            else:
                result.parts.append(memoryview(data)[ofp.OFP_MULTIPART_REPLY_SIZE :])
                is_last &= not data[11] & ofp.OFPMPF_REPLY_MORE
        if is_last:
            self._complete_request(result)
        return True

    def expire_requests(self, now: float) -> None:
        """Fail the requests that have been pending for more than `REPLY_TIMEOUT_SECONDS` at `now`."""
        while self._pending:
            oldest = next(iter(self._pending.values()))
            if now - oldest.request_time <= REPLY_TIMEOUT_SECONDS:
                return
            oldest.error, oldest.timed_out = f"no reply (timeout={REPLY_TIMEOUT_SECONDS:g} s)", True
            self._complete_request(oldest)

    def _complete_request(self, result: RequestResult) -> None:
        for xid in result.messages:
            del self._pending[xid]
        try:
            if result.callback:
                result.callback(result)
            elif result.error:
                self._report_error(result.format_error())
        except MalformedMessageError as error:
            self._report_error(f"sent a malformed reply to {result.description}: {error}")


def _parse_error_name(data: bytes) -> str | None:
    """Return the name of the error in `data`, or None if it only reports an existing group or meter."""
    if len(data) < 12:
        return "a malformed error message"
    error_type, code = struct.unpack_from("!HH", data, 8)
    if (error_type, code) in _ALREADY_EXISTS_ERRORS:
        return None
    name = ofp.ofp_error_code_to_str(error_type, code).partition("(")[0]
    return name if name.startswith("OFP") else f"error type {error_type}, code {code}"


def _describe_message(message: Message) -> str:
    if isinstance(message, parser.OFPFlowMod):
        return f"an entry of table {message.table_id}"
    return type(message).__name__
