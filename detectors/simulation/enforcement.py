"""How a switch enforces rules: the order and the limits that the real and the virtual switch share."""

from detectors.rules import Rule
from detectors.simulation.parameters import MAX_SAMPLE_PERIOD_SECONDS, SAMPLE_WINDOWS_PER_BLOCK


def get_precedence(rule: Rule) -> int:
    """Return the tier of `rule`, from 0 to 3. Of two matching rules, the one in the higher tier applies.

    Drops precede limits. A rule with exemptions follows those without, so that it cannot exempt from them.

    >>> get_precedence(Rule("drop", 1, 1)), get_precedence(Rule("limit", 1, 1, exempt_networks=("::1",)))
    (3, 0)
    """
    return 2 * (rule.action == "drop") + (not (rule.exemptions or rule.exempt_networks))


def compute_sample_period(block_seconds: float) -> float:
    """Return the seconds between two sample windows of a drop rule, for the option `block_seconds`."""
    return min(MAX_SAMPLE_PERIOD_SECONDS, block_seconds / SAMPLE_WINDOWS_PER_BLOCK)
