"""The `ryu-ids` command. Each command imports its libraries when it runs, so `--help` stays quick."""

import atexit
import gc
import os
import sys

from detectors.errors import InputError
from ryu_app.parameters import GC_THRESHOLD_OBJECTS
lazy from ryu_app.cli.app import app


def main() -> None:
    """Run the command line, and report bad input without a traceback."""
    # The matrices are small, and a pool of spinning threads would only take the switch's core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports create most of the objects, and collecting among those takes a sixth of a short command's time.
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
    atexit.register(gc.freeze)

    try:
        if sum(argument.partition("=")[0] == "--config-file" for argument in sys.argv) > 1:
            raise InputError("give --config-file once; the options of all files but the last would be lost")
        app()
    except (InputError, OSError) as error:
        sys.exit(f"ryu-ids: {error}")
