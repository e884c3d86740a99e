"""Seeded, labelled traffic scenarios. The default model is trained on these and on recorded programs."""

from topologies.scenarios.attacks import ATTACKS
from topologies.scenarios.registry import BENIGN, is_scenario, scenario

__all__ = ["ATTACKS", "BENIGN", "is_scenario", "scenario"]
