"""A sealed lab with the real controller, used by `ryu-ids replay`, `ryu-ids lab` and `ids_lab`."""

from topologies.lab.facade import Lab

__all__ = ["Lab"]
