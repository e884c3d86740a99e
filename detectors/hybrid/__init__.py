"""The hybrid IDS (Alqahtani and Clark): a forest for known attacks, then a One-Class SVM for unknown ones."""

from detectors.hybrid.detector import HybridDetector
from detectors.hybrid.forest import AdaptiveRandomForest
from detectors.hybrid.svm import AdaptiveOneClassSVM

__all__ = ["AdaptiveOneClassSVM", "AdaptiveRandomForest", "HybridDetector"]
