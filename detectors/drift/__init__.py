"""Drift detectors: seven from river that monitor a classifier's error rate, and the unsupervised kdq-tree."""
