"""Persistent state of a controller: the state directory, its SQLite database and the EVE log."""
