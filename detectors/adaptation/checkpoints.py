"""Persists versions and label overrides. Each file is a model file: checksummed and replaced atomically.

    corrections.safetensors       the operator's labels, which apply to any model
    MODEL/000000007.safetensors   a version
    MODEL/serving.safetensors     the versions in service; written last, so it never refers to a missing file

Each model has its own directory, so changing the `model` option neither loses nor misapplies versions.
"""

import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from detectors.adaptation.versions import Version, VersionHistory
from detectors.errors import InputError
from detectors.examples import Examples
from detectors.model import DETECTORS, Model
from detectors.scoring.overrides import LabelOverrides

_VERSION_PATTERN = "[0-9]" * 9 + ".safetensors"


class CheckpointStore:
    """The checkpoints of `model` under `directory`. `load_errors` describes each unusable file found."""

    def __init__(self, directory: Path, model: Model) -> None:
        self.model_directory = directory / model.checkpoint_id
        self._predecessor_directories = [directory / name for name in model.predecessor_ids]
        self.load_errors: list[str] = []
        self._overrides_file = directory / "corrections.safetensors"
        self._current_versions_file = self.model_directory / "serving.safetensors"
        self._saved_numbers: set[int] = set()
        self._current_numbers: dict[str, int] = {}  # retains the entries of disabled detectors

    def restore_state(self, history: VersionHistory, overrides: LabelOverrides) -> None:
        """Load the saved versions into `history`, and the operator's labels into `overrides`."""
        if saved := self._load_file(self._overrides_file):
            overrides.examples = saved.validation_set
        try:
            self._import_predecessor(overrides.examples[:0])
        except (InputError, OSError) as error:
            self.load_errors.append(f"cannot import the versions of the previous default model: {error}")
        if saved := self._load_file(self._current_versions_file):
            self._current_numbers = saved.notes
        for path in sorted(self.model_directory.glob(_VERSION_PATTERN)):
            number = history.last_number = int(path.stem)
            if not (saved := self._load_file(path)):
                continue
            for name in saved.weights.keys() & history.initial.keys():
                version = Version(number, name, saved.notes["at"], saved.notes["reason"], saved.weights[name])
                history.add_version(version)
                self._saved_numbers.add(number)
                if number <= self._current_numbers.get(name, number):
                    history.current[name] = version

    def _import_predecessor(self, no_examples: Examples) -> None:
        """After an upgrade, copy the previous default model's versions: for rollback, but not in service."""
        source = next(filter(Path.is_dir, self._predecessor_directories), None)
        if source and not self._current_versions_file.exists():
            self.model_directory.mkdir(mode=0o700, exist_ok=True)
            for path in source.glob(_VERSION_PATTERN):
                shutil.copy(path, self.model_directory)
            Model({}, no_examples, dict.fromkeys(DETECTORS, 0)).save(self._current_versions_file)

    def save_state(
        self, updates: Iterable[Version], current_versions: dict[str, Version], override_examples: Examples
    ) -> None:
        """Save `updates`, `current_versions` and `override_examples`, and delete evicted versions."""
        self.model_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for temporary_file in self.model_directory.parent.rglob(".*.draft"):  # left by a killed process
            temporary_file.unlink()
        Model({}, override_examples).save(self._overrides_file)
        retained, no_examples = {version.number: version for version in updates}, override_examples[:0]
        for number in sorted(retained.keys() - self._saved_numbers):
            version = retained[number]
            notes = {"at": version.created_at, "reason": version.reason}
            Model({version.detector: version.weights}, no_examples, notes).save(
                self._get_version_path(number)
            )
            self._saved_numbers.add(number)
        self._current_numbers |= {name: version.number for name, version in current_versions.items()}
        Model({}, no_examples, self._current_numbers).save(self._current_versions_file)
        for number in self._saved_numbers - retained.keys():
            self._get_version_path(number).unlink(missing_ok=True)
            self._saved_numbers.remove(number)

    def _load_file(self, path: Path) -> Model | None:
        """Load `path` if it exists. Rename an unusable file, so that the next save does not overwrite it."""
        try:
            return Model.load(path) if path.exists() else None
        except InputError as error:
            self.load_errors.append(str(error))
            with suppress(OSError):
                path.rename(path.with_suffix(f".{secrets.token_hex(4)}.unusable"))
            return None

    def _get_version_path(self, number: int) -> Path:
        return self.model_directory / f"{number:09}.safetensors"
