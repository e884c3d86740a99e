"""Online training of the detectors: quarantine, training workers, validation and model versions."""

from detectors.adaptation.panel import Panel

__all__ = ["Panel"]
