"""Readers for packet captures, flow logs and recordings, and the recorder of a controller's polls."""

# Lazy, so that importing `detectors.traces.trace` or `detectors.traces.labels` does not load polars.
lazy from detectors.traces.reader import read_trace

__all__ = ["read_trace"]
