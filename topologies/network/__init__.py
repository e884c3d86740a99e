"""Mininet, a private Open vSwitch and the controller process, in sealed Linux namespaces."""
