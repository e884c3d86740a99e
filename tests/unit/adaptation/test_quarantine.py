"""The quarantine of sampled flows."""

import numpy as np

from detectors.adaptation.parameters import QUARANTINE_SECONDS
from detectors.adaptation.quarantine import Quarantine
from detectors.flows.records import BENIGN, NO_LABEL_SOURCE, PRESUMED_BENIGN, UNLABELLED
from tests.unit.adaptation.samples import make_flows, suspect_none


def test_quarantine_labels_only_unsuspected_flows_benign():
    quarantine = Quarantine(100, np.random.default_rng(0))
    quarantine.add_flows(
        make_flows(3, src_lo=[1, 2, 3], blocked=[False, False, True], label=1, source=PRESUMED_BENIGN)
    )
    assert not quarantine.review_flows(0, suspect_none)
    assert not quarantine.review_flows(QUARANTINE_SECONDS / 2, lambda rows: rows["src_lo"] == 2)
    rows = quarantine.review_flows(QUARANTINE_SECONDS, suspect_none).rows
    assert rows[["src_lo", "label", "source"]].tolist() == [
        (1, BENIGN, PRESUMED_BENIGN),
        (2, UNLABELLED, NO_LABEL_SOURCE),
    ]
    assert not quarantine.review_flows(2 * QUARANTINE_SECONDS, suspect_none)
