"""The detector registry, and model files: each detector's weights and the validation set for their updates.

A model file is in the safetensors format. It holds only arrays and JSON, so loading it executes no code.
"""

import hashlib
import importlib
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from detectors.contract import Arrays, Detector
from detectors.errors import InputError
from detectors.examples import Examples
from detectors.flows.features import FEATURES
from detectors.flows.records import ATTACK, BENIGN, Matrix
from detectors.model_migration import FORMAT_1_FEATURE_COUNT, widen_arrays

# The detector registry: each name is a module of `detectors`, and its value is the class in that module.
DETECTORS = {"hybrid": "HybridDetector", "iforest": "IForestDetector", "netsight": "NetSightDetector"}
PRIMARY_DETECTOR = "hybrid"  # scores every flow at once; the others score a sample

DEFAULT_MODEL_PATH = Path(__file__).with_name("default.safetensors")
FORMAT_VERSION = 2
PREDECESSORS_NOTE = "predecessors"
MAX_FILE_BYTES = 256 << 20
VALIDATION_ROWS_PER_CLASS = 1200  # attack rows in the validation set, and as many benign rows
_VALIDATION_SECTION = "kept"  # the prefix of the validation set's arrays in a model file
_BASELINE_SECTION = "baseline"


def get_detector_class(name: str) -> type[Detector]:
    """Import and return the class registered as `name`. A disabled detector is never imported."""
    if name not in DETECTORS:
        raise InputError(f"unknown detector {name!r}; expected one of {', '.join(DETECTORS)}")
    detector_class: type[Detector] = getattr(importlib.import_module(f"detectors.{name}"), DETECTORS[name])
    return detector_class


def get_detector_index(name: str) -> int:
    """Return the position of `name` in the registry, for compiled code that needs an integer id."""
    return list(DETECTORS).index(name)


@dataclass(frozen=True, slots=True)
class Model:
    """The `weights` of each detector by name, their `validation_set`, and `notes` that are saved as JSON.

    `baseline` holds the arrays of the site's baseline, if the model was trained on a site's traces.
    `stored_checksum` is that of the file's arrays, if loading migrated them.

    >>> model = Model.load()
    >>> sorted(model.weights)
    ['hybrid', 'iforest', 'netsight']
    >>> model.build_detector("iforest").score(model.validation_set.X[:5]).shape
    (5,)
    """

    weights: dict[str, Arrays]
    validation_set: Examples
    notes: dict[str, Any] = field(default_factory=dict)
    baseline: Arrays = field(default_factory=dict)
    stored_checksum: str = ""

    @property
    def checkpoint_id(self) -> str:
        """The name of the directory that holds this model's checkpoints. A migration does not change it."""
        return (self.stored_checksum or compute_checksum(self.to_arrays()))[:12]

    @property
    def predecessor_ids(self) -> list[str]:
        """The `checkpoint_id` of each released default model that this model replaces."""
        return list(self.notes.get(PREDECESSORS_NOTE, ()))

    def build_detector(self, name: str, seed: int = 0) -> Detector:
        """Build the detector `name` with `seed` from a copy of its weights, so training it is isolated."""
        if name not in self.weights:
            raise InputError(f"the model has no {name} detector; it has {', '.join(self.weights) or 'none'}")
        try:
            return get_detector_class(name).from_arrays(copy_arrays(self.weights[name]), seed=seed)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the model's {name} detector is damaged ({error!r}); train it again") from error

    def build_detectors(self) -> dict[str, Detector]:
        """Build every detector of the model, by name."""
        return {name: self.build_detector(name) for name in self.weights}

    @classmethod
    def fit(
        cls,
        X: Matrix,
        y: NDArray[Any],
        names: Iterable[str] = DETECTORS,
        seed: int = 0,
        base: Model | None = None,
    ) -> Self:
        """Train a model, holding out some rows as its validation set.

        Args:
            X: One row of features for each flow.
            y: 0 for a benign row, and a positive number for an attack. If each attack class has its own
                number, the validation set is balanced over the classes.
            names: The detectors to train.
            seed: Determines every random choice.
            base: A model to continue from. Its detectors that are not in `names` are carried over unchanged.
        """
        if not np.any(y == BENIGN) and base is None:
            raise InputError("there is no benign traffic to learn from")
        if not len(y):
            raise InputError("there is no traffic to learn from")
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(y))
        examples = Examples.of(X[order], y[order])
        # If the model were trained on the validation rows, no later update could match its metrics on them.
        held_out = examples[: len(examples) // 10].sample_indices(VALIDATION_ROWS_PER_CLASS, rng)
        train_rows = np.delete(order, held_out)
        validation_set = examples[held_out]
        if base:
            validation_set = (base.validation_set + validation_set).sample(VALIDATION_ROWS_PER_CLASS, rng)
        weights = dict(base.weights) if base else {}
        X, y = np.ascontiguousarray(X[train_rows], np.float32), (y[train_rows] >= ATTACK).astype(np.int8)
        for name in names:
            base_detector = base.build_detector(name, seed) if base and name in base.weights else None
            weights[name] = get_detector_class(name).fit(X, y, seed=seed, base=base_detector).to_arrays()
        return cls(weights, validation_set)

    def to_arrays(self) -> Arrays:
        """Return all arrays of the model under their keys in a model file, `SECTION/NAME`."""
        sections = self.weights | {
            _VALIDATION_SECTION: self.validation_set.to_arrays(),
            _BASELINE_SECTION: self.baseline,
        }
        return {
            f"{section}/{key}": array for section, arrays in sections.items() for key, array in arrays.items()
        }

    def save(self, path: str | Path) -> None:
        """Write the model to `path` atomically: after a crash, the file is the old model or the new one."""
        arrays = copy_arrays(self.to_arrays())
        header = json.dumps({"features": _get_feature_names(), "notes": self.notes})
        checksum = compute_checksum(arrays, header)
        metadata = {"ryu_ids_model": str(FORMAT_VERSION), "about": header, "sha256": checksum}
        try:
            # A single metadata entry, because safetensors writes several in a nondeterministic order.
            _write_atomically(Path(path), safetensors.numpy.save(arrays, {"ryu-ids": json.dumps(metadata)}))
        except OSError as error:
            raise InputError(f"cannot write the model {path}: {error.strerror}") from error

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read the model file `path`, or the default model. Raise InputError if it is unusable."""
        path = Path(path or DEFAULT_MODEL_PATH).expanduser()
        try:
            arrays, header = _read_model_file(path)
            stored_checksum = ""
            feature_count = max(len(header["features"]), FORMAT_1_FEATURE_COUNT)
            if header["features"] != _get_feature_names()[:feature_count]:
                raise InputError(f"the model {path} was trained on other features; train it again")
            if feature_count < len(FEATURES):
                stored_checksum, arrays = compute_checksum(arrays), widen_arrays(arrays, feature_count)
            sections: dict[str, Arrays] = {}
            for name, array in arrays.items():
                section, _, key = name.partition("/")
                sections.setdefault(section, {})[key] = array
            validation_set = Examples.from_arrays(sections.pop(_VALIDATION_SECTION), len(FEATURES))
            baseline = sections.pop(_BASELINE_SECTION, {})
            return cls(sections, validation_set, dict(header["notes"]), baseline, stored_checksum)
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror or error}") from error
        except (SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or is not a model from `ryu-ids train`") from error


def copy_arrays(arrays: Arrays) -> Arrays:
    """Return a C-contiguous copy of each of `arrays`."""
    return {name: np.array(array, order="C") for name, array in arrays.items()}


def compute_checksum(arrays: Arrays, header: str = "") -> str:
    """Return the SHA-256 hex digest of `header` and of the names, dtypes, shapes and data of `arrays`."""
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _get_feature_names() -> list[str]:
    return [feature.name for feature in FEATURES]


def _read_model_file(path: Path) -> tuple[Arrays, dict[str, Any]]:
    if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
        raise InputError(
            f"{path} is not a model: expected a regular file of at most {MAX_FILE_BYTES >> 20} MB"
        )
    with safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["ryu-ids"])
        if (file_version := int(metadata["ryu_ids_model"])) not in (1, FORMAT_VERSION):
            raise InputError(
                f"the model {path} has format {file_version}, and this ryu-ids reads formats 1 and "
                f"{FORMAT_VERSION}; upgrade ryu-ids, or train the model again"
            )
        names = file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
    if compute_checksum(arrays, str(metadata["about"])) != metadata["sha256"]:
        raise InputError(f"the model {path} is damaged: checksum mismatch")
    return arrays, json.loads(metadata["about"])


def _write_atomically(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write the model {path}: it is not a file")
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
