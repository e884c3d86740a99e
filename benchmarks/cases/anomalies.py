"""The quietest attack that each anomaly detector stops, and its false alarms, beside a fixed factor."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean

from benchmarks.changing_site import (
    ATTACKS,
    HOUR,
    Site,
    make_attack,
    make_crowd,
    make_new_hosts,
    make_rollout,
)
from benchmarks.measurement import Result, build_result
from benchmarks.usage_rows import (
    RuleTimes,
    Windows,
    aggregate_trace,
    find_fixed_factor_rule_times,
    find_rule_times,
)
from detectors.anomaly.parameters import MIN_RATIOS
from detectors.model import DETECTORS
from detectors.settings import Settings

USER_COUNTS = (8, 24, 60)  # one site of each size
RATES = [2 ** (step / 4 - 2) for step in range(27)]  # connections a second, from 0.25 to 23
ATTACK_TIME, ATTACK_SECONDS = 1800, 900
BENIGN_SITE_COUNT, BENIGN_SECONDS = 9, 8 * HOUR
_ATTACKER_IP, _FIRST_SEED = "10.0.0.10", 100


def _list_variants() -> dict[str, Callable[[Windows], RuleTimes]]:
    selections = {"all": tuple(DETECTORS)} | {f"{name} alone": (name,) for name in DETECTORS}
    selections |= {
        f"without {name}": tuple(other for other in DETECTORS if other != name) for name in DETECTORS
    }
    return {
        **{
            label: partial(find_rule_times, settings=Settings.model_validate({"detectors": names}))
            for label, names in selections.items()
        },
        **{
            f"fixed factor {factor:g}": partial(find_fixed_factor_rule_times, factor=factor)
            for factor in (8, min(MIN_RATIOS))
        },
    }


@cache
def _aggregate_attack(user_count: int, kind: str, rate: float) -> Windows:
    site = Site(_FIRST_SEED + user_count, user_count, extras=(make_attack(kind, ATTACK_TIME, rate),))
    return aggregate_trace(site.generate_trace(ATTACK_TIME + ATTACK_SECONDS))


def _find_quietest_rate(detect: Callable[[Windows], RuleTimes], user_count: int, kind: str) -> float:
    """Bisect RATES for the lowest at which `detect` stops the attack `kind`; the highest if none is."""

    def is_stopped(rate: float) -> bool:
        return (_ATTACKER_IP, f"tcp/{ATTACKS[kind][0]}") in detect(_aggregate_attack(user_count, kind, rate))

    return RATES[min(bisect_left(RATES, True, key=is_stopped), len(RATES) - 1)]


def _aggregate_benign_site(index: int) -> Windows:
    changes = (make_rollout(2 * HOUR, 8125, 0.5), make_new_hosts(3 * HOUR, 6), make_crowd(5 * HOUR, 900))
    site = Site(_FIRST_SEED + index, USER_COUNTS[index % len(USER_COUNTS)], 8 + index // 3, changes)
    return aggregate_trace(site.generate_trace(BENIGN_SECONDS))


def run_case() -> Result:
    """Return each variant's wrong rules, and the geometric mean of its quietest rates."""
    benign_sites = [_aggregate_benign_site(index) for index in range(BENIGN_SITE_COUNT)]
    details: Result = {"benign hours": BENIGN_SITE_COUNT * BENIGN_SECONDS // HOUR}
    for label, detect in _list_variants().items():
        rates = {
            kind: geometric_mean(_find_quietest_rate(detect, count, kind) for count in USER_COUNTS)
            for kind in ATTACKS
        }
        details[label] = {
            "quietest rate": round(geometric_mean(rates.values()), 3),
            "wrong rules": sum(len(detect(windows)) for windows in benign_sites),
            **{kind: round(rate, 2) for kind, rate in rates.items()},
        }
    return build_result(
        details["all"]["quietest rate"], details["fixed factor 8"]["quietest rate"], **details
    )
