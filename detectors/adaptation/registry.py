"""Manages which version of each detector is in service."""

from collections.abc import Iterable
from dataclasses import replace

from detectors.adaptation.versions import Version, VersionHistory
from detectors.model import Model


class ModelRegistry:
    """Builds the detectors `detector_names` of `model` with `seed`, and replaces them with later versions.

    Attributes:
        model: The model as trained.
        detectors: The detectors in service, by name. The dictionary is updated in place.
        history: The retained versions.
    """

    def __init__(self, model: Model, detector_names: Iterable[str], seed: int) -> None:
        self.model, self._seed = model, seed
        self.detectors = {name: model.build_detector(name, seed) for name in detector_names}
        self.history = VersionHistory(model, self.detectors)

    def promote_version(self, version: Version) -> None:
        """Add the new `version` to the history, and put it in service."""
        self.history.add_version(version)
        self.activate_version(version)

    def activate_version(self, version: Version) -> None:
        """Put `version`, which is already in the history, in service."""
        name = version.detector
        model = replace(self.model, weights={name: version.weights})
        self.detectors[name] = model.build_detector(name, self._seed)
        self.history.current[name] = version

    def roll_back(self, version_number: int | None = None, detector_name: str | None = None) -> None:
        """Activate `version_number`, or undo the latest update, for `detector_name` or for any detector."""
        for version in self.history.find_rollback_targets(version_number, detector_name):
            self.activate_version(version)
