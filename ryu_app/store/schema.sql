-- Every time is Unix time, and every `body` is JSON.

-- Every event that the engine reported, in order.
CREATE TABLE events (
    row INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    type TEXT NOT NULL,
    id INTEGER,  -- of the alert, label query or block
    incident INTEGER,
    ip TEXT,
    body TEXT NOT NULL,
    features BLOB  -- float32 rows, separate from the body because only feedback reads them
);
CREATE INDEX events_by_type ON events (type);
CREATE INDEX events_by_id ON events (id, type) WHERE id IS NOT NULL;
CREATE INDEX events_by_incident ON events (incident, type) WHERE incident IS NOT NULL;
CREATE INDEX events_by_ip ON events (ip, type) WHERE ip IS NOT NULL;

-- The active blocks. They are separate from `events`, so that retention cannot delete one.
-- SQLite detects only structural corruption, so each row that the engine acts on has a CRC-32.
CREATE TABLE blocks (id INTEGER PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER NOT NULL);

CREATE TABLE feedback (
    id INTEGER PRIMARY KEY,  -- of the alert or label query
    at REAL NOT NULL,
    is_attack INTEGER NOT NULL
);

-- Key-value pairs: `next_id`, `policy` (the engine's snapshot), `time_anchor` (see time_anchor.py) and `clock` ([Unix time of engine time 0, speed]).
CREATE TABLE kept (name TEXT PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER NOT NULL);

-- The totals of the latest steps.
CREATE TABLE timeline (row INTEGER PRIMARY KEY, at REAL NOT NULL, body TEXT NOT NULL);

-- The maximum of each plotted series per time bucket (`slot`) of `width` seconds. Query cost is independent of the span.
CREATE TABLE peaks (
    width INTEGER,
    slot INTEGER,
    series TEXT,
    value REAL NOT NULL,
    PRIMARY KEY (width, slot, series)
) WITHOUT ROWID;
