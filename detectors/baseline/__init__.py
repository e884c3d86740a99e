"""What the engine has learned about the site: its hosts and gateways."""
