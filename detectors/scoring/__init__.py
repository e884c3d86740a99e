"""Scores flows as known attacks: sampling, scoring, and the operator's label overrides."""
