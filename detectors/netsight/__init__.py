"""NetSight: a contrastive autoencoder that detects, explains and adapts to a shift in normal traffic."""

from detectors.netsight.detector import NetSightDetector

__all__ = ["NetSightDetector"]
