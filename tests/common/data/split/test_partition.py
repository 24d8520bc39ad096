import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspike import InputError, load_config
from fedspike.common import plugins
from fedspike.common.config.schema import Config, PartitionConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.data.split.partition import VALIDATION, assign_owners
from fedspike.plugin import Split

LABELS = np.arange(50_000) % 10
SAMPLES = Samples(LABELS, LABELS)


def deal(labels, clients, seed=0, **config):
    config = Config(partition=PartitionConfig(**config))
    split = Split(labels, None, clients, config, np.random.default_rng(seed))
    return plugins.find("partition", config.partition.scheme)(split)


def main_class_share(owners):
    table = np.zeros((100, 10))
    np.add.at(table, (owners, LABELS), 1)
    return (table.max(1) / table.sum(1)).mean()


@pytest.mark.parametrize("alpha", [1e-300, 0.01, 0.5, 1e6])
def test_every_sample_has_one_owner_and_every_client_enough(alpha):
    sizes = np.bincount(deal(LABELS, 100, alpha=alpha))
    assert (len(sizes), sizes.sum()) == (100, 50_000)
    assert sizes.min() >= 10


@given(
    clients=st.integers(1, 40),
    minimum=st.integers(1, 12),
    spare=st.sampled_from([0, 1, 7, 500]),
    classes=st.integers(1, 12),
    alpha=st.sampled_from([1e-4, 0.1, 5]),
    scheme=st.sampled_from(["dirichlet", "iid"]),
)
def test_any_split_that_is_possible_succeeds(clients, minimum, spare, classes, alpha, scheme):
    labels = np.random.default_rng(spare).integers(classes, size=clients * minimum + spare)
    sizes = np.bincount(deal(labels, clients, alpha=alpha, scheme=scheme, min_samples=minimum))
    assert (len(sizes), sizes.sum()) == (clients, len(labels))
    assert sizes.min() >= minimum


def test_skew_grows_as_alpha_falls():
    shares = [main_class_share(deal(LABELS, 100, alpha=alpha)) for alpha in (0.01, 0.5, 100)]
    assert shares == [pytest.approx(0.95, abs=0.05), pytest.approx(0.4, abs=0.06), pytest.approx(0.12, abs=0.02)]


def test_shares_have_the_variance_of_a_dirichlet():
    shares = np.bincount(deal(np.zeros(2_000_000, int), 4000, alpha=0.5, min_samples=1)) / 500
    assert shares.var() == pytest.approx(1 / 0.5, rel=0.15)


def test_a_client_with_its_share_gets_no_more_classes():
    owners = deal(LABELS, 100, alpha=0.5, min_samples=1)
    for label in range(1, 10):
        full = np.flatnonzero(np.bincount(owners[label > LABELS], minlength=100) >= 500)
        assert not np.isin(owners[label == LABELS], full).any()
    assert len(full) > 10


def test_iid_shards_are_even():
    owners = deal(LABELS, 100, scheme="iid")
    assert set(np.bincount(owners)) == {500}
    assert main_class_share(owners) < 0.14


def test_too_few_samples_are_refused_with_the_numbers():
    with pytest.raises(InputError, match=r"50 training samples .* federation.clients = 100 .* needs 1,000"):
        deal(LABELS[:50], 100)


def test_validation_samples_belong_to_no_client():
    owners = assign_owners(SAMPLES, load_config("quickstart", "data.validation=0.1"))
    assert (owners == VALIDATION).sum() == 5000
    assert np.array_equal(owners, assign_owners(SAMPLES, load_config("quickstart", "data.validation=0.1")))
    assert not np.array_equal(
        owners, assign_owners(SAMPLES, load_config("quickstart", "data.validation=0.1", "seed=1"))
    )


def test_without_self_balancing_the_last_class_is_spread_like_the_first():
    labels = np.arange(50_000) % 100

    def holders(owners):
        return [np.mean([len(set(owners[labels == label])) for label in part]) for part in (range(3), range(97, 100))]

    first, last = holders(deal(labels, 100))
    assert last < 0.6 * first
    first, last = holders(deal(labels, 100, self_balancing=False))
    assert last == pytest.approx(first, rel=0.1)
