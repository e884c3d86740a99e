"""Entry points that the supervisor's tests run as child processes."""

import logging
import time


def echo_messages(channel, first_message):
    """Log and send `first_message`, and then send back each message received on `channel`."""
    logging.getLogger("child").warning("%s from the child", first_message)
    channel.send_message(first_message)
    while True:
        channel.send_message(channel.receive_message())


def raise_error(channel):
    """Fail immediately."""
    raise RuntimeError("expected failure")


def ignore_input(channel):
    """Send one message, and then sleep without reading from `channel`."""
    channel.send_message("busy")
    time.sleep(60)


def write_messages_on_exit(channel, path):
    """Write all messages from `channel` to `path` when the channel is closed."""
    messages = []
    try:
        while True:
            messages.append(channel.receive_message())
    finally:
        path.write_text("".join(messages))
