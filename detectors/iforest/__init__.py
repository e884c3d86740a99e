"""Drift detection by Isolation Forest, and a Random Forest that is retrained when it fires.

After "Model Retraining upon Concept Drift Detection in Network Traffic Big Data".
"""

from detectors.iforest.detector import IForestDetector

__all__ = ["IForestDetector"]
