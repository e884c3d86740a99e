import pytest

from benchmarks.drift_scenarios import sample_attack_flows, train_site_model


@pytest.fixture(scope="session")
def attacks():
    return sample_attack_flows(100)


@pytest.fixture(scope="session")
def model(attacks):
    """Trained on one low-traffic office, so that all other benign traffic is out of distribution."""
    return train_site_model(0, attacks)
