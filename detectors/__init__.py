"""The detection engine: flow counters and timestamps in, alerts and rules out.

This package opens no sockets, does not import Ryu and never reads the wall clock.
"""
