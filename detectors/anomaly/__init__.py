"""The anomaly path: each paper's detector learns the site without labels, and reports hosts that deviate."""

from detectors.anomaly.findings import Finding
from detectors.anomaly.path import AnomalyPath

__all__ = ["AnomalyPath", "Finding"]
