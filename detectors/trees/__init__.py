"""Decision trees as flat arrays, with one compiled traversal for all of them.

Hoeffding trees, scikit-learn's forests and its isolation trees differ only in their leaf values.
This package does not import scikit-learn, so a saved model loads and scores without it.
"""

from detectors.trees.ensemble import TreeEnsemble
from detectors.trees.traversal import NODE, to_feature_matrix

__all__ = ["NODE", "TreeEnsemble", "to_feature_matrix"]
