"""The `ryu-manager` command. Ryu's own launcher fails with current eventlet, and os-ken has none."""

import gc
import os
import sys

from detectors.errors import InputError
lazy from ryu_app import framework


def main() -> None:
    """Run the apps named in `sys.argv`. An `InputError` exits with a one-line message and status 1."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        gc.disable()  # the framework's imports create no garbage, and collections take a fifth of their time
        run_manager = framework.run_manager
        gc.freeze()
        gc.enable()
        run_manager()
    except InputError as error:
        sys.exit(f"ryu-manager: {error}")
    except KeyboardInterrupt:
        pass
