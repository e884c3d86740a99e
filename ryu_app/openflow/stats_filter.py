"""Removes the entries, meters and group of ryu-ids from the statistics replies of other apps.

Those apps read every table, and assume that each entry in it is their own.
"""

import struct
from collections.abc import Container

from ryu_app.framework import ofp
from ryu_app.openflow.cookies import is_app_cookie
from ryu_app.openflow.decode import iter_records
from ryu_app.openflow.ovs_pipeline import GROUP_ID
from ryu_app.openflow.parameters import MAX_PENDING_AGGREGATES
from ryu_app.openflow.tables import OVS_TABLES

_HEADER = struct.Struct("!BBHIHH4x")  # version, type, length, xid, multipart type and flags
_TABLE_STATS = struct.Struct("!B3xIQQ")  # table_id, active_count, lookup_count and matched_count
# By multipart type: the byte offsets of a record's length and of its meter id.
_METER_OFFSETS = frozendict({ofp.OFPMP_METER: (4, 0), ofp.OFPMP_METER_CONFIG: (0, 4)})
_GROUP_TYPES = (ofp.OFPMP_GROUP, ofp.OFPMP_GROUP_DESC)


class StatsFilter:
    """Rewrites the multipart messages that other apps exchange with one switch."""

    def __init__(self) -> None:
        self._aggregates: dict[int, list[int]] = {}  # by xid: the packets, bytes and entries so far

    def rewrite_request(self, data: bytes) -> bytes:
        """Return the message to send in place of `data`.

        No cookie mask excludes one prefix, so an aggregate request becomes a request for the entries.
        """
        if data[1] != ofp.OFPT_MULTIPART_REQUEST or int.from_bytes(data[8:10]) != ofp.OFPMP_AGGREGATE:
            return data
        if len(self._aggregates) >= MAX_PENDING_AGGREGATES:  # a rejected request gets no reply
            del self._aggregates[next(iter(self._aggregates))]
        self._aggregates[int.from_bytes(data[4:8])] = [0, 0, 0]
        return data[:8] + ofp.OFPMP_FLOW.to_bytes(2) + data[10:]

    def rewrite_reply(
        self, data: bytes, meter_ids: Container[int], table_counts: dict[int, int]
    ) -> bytes | None:
        """Return the multipart reply `data` as other apps receive it, or None to withhold this part.

        `meter_ids` are the meters of ryu-ids, and `table_counts` its numbers of entries in shared tables.
        """
        if len(data) < _HEADER.size:
            return data
        version, message_type, _, xid, multipart_type, flags = _HEADER.unpack_from(data)
        body = data[_HEADER.size :]
        if multipart_type == ofp.OFPMP_FLOW:
            records = [row for row in iter_records(body, 0) if not is_app_cookie(int.from_bytes(row[24:32]))]
            if totals := self._aggregates.get(xid):
                for record in records:
                    totals[0] += int.from_bytes(record[32:40])
                    totals[1] += int.from_bytes(record[40:48])
                totals[2] += len(records)
                if flags & ofp.OFPMPF_REPLY_MORE:
                    return None
                multipart_type = ofp.OFPMP_AGGREGATE
                records = [struct.pack("!QQI4x", *(total % 2**64 for total in self._aggregates.pop(xid)))]
        elif multipart_type in _METER_OFFSETS:
            length_offset, id_offset = _METER_OFFSETS[multipart_type]
            all_records = iter_records(body, length_offset)
            records = [row for row in all_records if int.from_bytes(row[id_offset:][:4]) not in meter_ids]
        elif multipart_type in _GROUP_TYPES:
            records = [row for row in iter_records(body, 0) if int.from_bytes(row[4:8]) != GROUP_ID]
        elif multipart_type == ofp.OFPMP_TABLE and table_counts and not len(body) % _TABLE_STATS.size:
            records = [_rewrite_table_stats(table_counts, *row) for row in _TABLE_STATS.iter_unpack(body)]
        else:
            return data
        if not records and flags & ofp.OFPMPF_REPLY_MORE:
            return None
        body = b"".join(records)
        return (
            _HEADER.pack(version, message_type, _HEADER.size + len(body), xid, multipart_type, flags) + body
        )


def _rewrite_table_stats(
    table_counts: dict[int, int], table_id: int, entry_count: int, *counters: int
) -> bytes:
    if OVS_TABLES.ingress <= table_id <= OVS_TABLES.syn:
        return _TABLE_STATS.pack(table_id, 0, 0, 0)
    return _TABLE_STATS.pack(table_id, max(entry_count - table_counts.get(table_id, 0), 0), *counters)
