"""The versions of each detector's weights, and the selection of a rollback target."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from detectors.adaptation.parameters import MAX_VERSIONS_PER_DETECTOR
from detectors.contract import Arrays
from detectors.errors import InputError
from detectors.model import Model, compute_checksum


@dataclass(frozen=True, eq=False)
class Version:
    """The `weights` of the detector named `detector`, created at `created_at` for `reason`.

    `number` counts the updates of all detectors together; 0 is the model as trained.
    """

    number: int
    detector: str
    created_at: float | None
    reason: str
    weights: Arrays

    @cached_property
    def digest(self) -> str:
        """The checksum of the weights."""
        return compute_checksum(self.weights)


class VersionHistory:
    """The retained versions of the detectors `detector_names`, starting from `model`.

    Attributes:
        initial: Version 0 of each detector.
        current: The version in service of each detector.
        updates: The retained later versions, oldest first.
        last_number: The highest version number assigned so far.
    """

    def __init__(self, model: Model, detector_names: Iterable[str]) -> None:
        self.initial = {
            name: Version(0, name, None, "as trained", model.weights[name]) for name in detector_names
        }
        self.current = dict(self.initial)
        self.updates: list[Version] = []
        self.last_number = 0

    def add_version(self, version: Version) -> None:
        """Record `version`, and evict its detector's oldest updates beyond the limit."""
        self.last_number = version.number
        self.updates.append(version)
        same_detector = [update for update in self.updates if update.detector == version.detector]
        evicted = same_detector[:-MAX_VERSIONS_PER_DETECTOR]
        self.updates = [update for update in self.updates if update not in evicted]

    def find_rollback_targets(self, version_number: int | None, detector_name: str | None) -> list[Version]:
        """Return the versions numbered `version_number`, restricted to `detector_name` if given.

        Without a number, return the predecessor of the latest update in service.
        """
        if detector_name is not None and detector_name not in self.initial:
            raise InputError(
                f"no running detector is named {detector_name!r}; expected one of {', '.join(self.initial)}"
            )
        retained = [
            version
            for version in (*self.initial.values(), *self.updates)
            if detector_name in (None, version.detector)
        ]
        if version_number is not None:
            if matches := [version for version in retained if version.number == version_number]:
                return matches
            qualifier = f" of {detector_name}" if detector_name else ""
            raise InputError(f"no version {version_number}{qualifier} is stored")
        in_service = (self.current[version.detector] for version in retained)
        latest = max(in_service, key=lambda version: version.number)
        if not latest.number:
            raise InputError("there is no update to roll back")
        return [
            version
            for version in retained
            if version.detector == latest.detector and version.number < latest.number
        ][-1:]
