"""The REST API, its client and the dashboard."""
