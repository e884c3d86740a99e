"""Tunable constants of the sealed network."""

# Open vSwitch's `other_config`, in ms: counters update every 0.1 s instead of 0.5 s, and cached flows
# expire after 0.5 s instead of 10 s.
TUNED_OVS_CONFIG = frozendict({"max-revalidator": 100, "max-idle": 500})
# Real time between two updates of the switches' counters, with that configuration.
COUNTER_UPDATE_SECONDS = TUNED_OVS_CONFIG["max-revalidator"] / 1000
# Timeout of one ovs-vsctl, ovs-ofctl or ovs-appctl command.
OVS_COMMAND_TIMEOUT_SECONDS = 60
# Timeout of the controller's startup. The first start after an install compiles the engine.
CONTROLLER_START_TIMEOUT_SECONDS = 180
# Time that the controller gets to write its last records after SIGTERM.
CONTROLLER_STOP_TIMEOUT_SECONDS = 20
# Receive buffer of each host's raw socket.
RECEIVE_BUFFER_BYTES = 1 << 22
