"""The controller side of OpenFlow 1.3, without I/O: bytes and the time go in, and messages come out.

Every `now` parameter in this package is a `time.monotonic()` value. `controller.Controller` is the entry
point.
"""
