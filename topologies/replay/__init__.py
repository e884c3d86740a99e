"""Sends a trace through a sealed network as Ethernet frames, and counts the delivered ones."""
