"""Feature extraction: from flow entry counters to connections, and from connections to feature vectors."""
