"""Accumulates scores into evidence, and selects the narrowest rule that stops an attack."""
