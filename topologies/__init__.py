"""The Mininet lab. Each package imports only those listed before it.

- `custom`, `registry`: the Mininet topologies, and the parser of `--topo`
- `network`: Mininet, Open vSwitch and the controller process, in sealed namespaces
- `scenarios`: seeded traffic generators, and the default model's training set
- `replay`: sends a trace through a network and counts the delivered packets
- `lab`: the `Lab` class, which combines them
- `pytest_plugin`: the `ids_lab` fixture
"""
