"""The virtual switch, which counts a trace's packets and enforces rules on a virtual clock."""
