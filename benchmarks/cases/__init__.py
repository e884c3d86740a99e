"""One module for each name that `scripts/bench` takes."""
