"""The experiments of the three papers, which `ryu-ids evaluate` runs."""
