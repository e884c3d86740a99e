"""Delivery of events to a webhook, to syslog and to a command."""
