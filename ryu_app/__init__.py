"""The Ryu application, its child processes and the command line."""
