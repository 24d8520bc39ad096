import json
import math

import numpy as np
import pytest
from helpers import make_spec, model_bytes, records, settings, summary
from rounds import staged, started
from scipy import optimize, stats

import fedspike
from fedspike.client import pipeline
from fedspike.client.device import Device
from fedspike.client.ledger import Ledger
from fedspike.common import machine
from fedspike.common.errors import StoppedError
from fedspike.common.events import ignore
from fedspike.common.hardware import Hardware
from fedspike.common.seeds import SecretDraws
from fedspike.common.stages import privacy
from fedspike.common.stages.accounting import Accountant
from fedspike.common.tensors import ModelState, norm
from fedspike.common.wire.requests import Evaluate, Hello
from fedspike.common.wire.update import Update, unreadable
from fedspike.server.credentials.provisioning import bundle_path, provision
from fedspike.server.fleet.stopwatch import Stopwatch
from fedspike.server.regimes import budget
from fedspike.server.regimes.private import poisson_cohort
from fedspike.sim import inline

PRIVATE = ("privacy.epsilon=8",)
LOCAL = (*PRIVATE, "privacy.noise_by=client")


def gaussian_epsilon(multiplier, releases, delta=1e-5):
    """Balle and Wang 2018, Theorem 8."""
    mu = math.sqrt(releases) / multiplier

    def excess(epsilon):
        return (
            stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu) - delta
        )

    return optimize.brentq(excess, 0, 200)


def sampled_epsilon(multiplier, rate, releases, delta=1e-5):
    """From the definition: the privacy loss of one release on a grid, summed over releases by the FFT."""
    x, step, size = np.linspace(-9 * multiplier, 1 + 9 * multiplier, 200_001), 2e-3, 2**16
    without = stats.norm.pdf(x, 0, multiplier)
    with_client = (1 - rate) * without + rate * stats.norm.pdf(x, 1, multiplier)
    bins = np.rint(np.log(with_client / without) / step).astype(int) % size
    total = np.fft.irfft(np.fft.rfft(np.bincount(bins, with_client / with_client.sum(), size)) ** releases)
    loss = np.fft.fftfreq(size) * size * step
    return optimize.brentq(lambda epsilon: total @ np.maximum(0, 1 - np.exp(epsilon - loss)) - delta, 0, 50)


@pytest.mark.parametrize(("budget", "rate", "releases"), [(8, 0.1, 30), (2, 0.05, 40)])
@pytest.mark.slow
def test_the_noise_is_the_least_that_keeps_the_budget(budget, rate, releases):
    multiplier = Accountant(budget, 1e-5, rate).multiplier(releases)
    assert sampled_epsilon(multiplier, rate, releases) == pytest.approx(budget, rel=0.01)


@pytest.mark.parametrize(("budget", "rate"), [(0.01, 0.1), (1e6, 0.1), (0.01, 1), (1e6, 1)])
def test_the_ends_of_the_range(budget, rate):
    accountant = Accountant(budget, 1e-5, rate)
    assert 0.9 * budget < accountant.epsilon(accountant.multiplier(10), 10) <= budget


@pytest.mark.slow
def test_the_reported_epsilon_matches_an_independent_computation(train):
    for words, exact in ((PRIVATE, lambda z, n: sampled_epsilon(z, 3 / 5, n)), (LOCAL, gaussian_epsilon)):
        found = summary(train(*words))["privacy"]
        expected = [exact(found["noise_multiplier"], releases) for releases in (1, 2, 3)]
        assert [line["epsilon"] for line in records(train(*words))] == pytest.approx(expected, rel=0.01)
        assert (7.9 < found["epsilon"] <= 8, found["simulation"]) == (True, True)


@pytest.fixture
def start(small_npz, tmp_path):
    servers = []

    def start(*words, served=False):
        config = fedspike.load_config("quickstart", *settings(small_npz, "aggregation.momentum=0", *words))
        server, data = started(config, tmp_path / f"run{len(servers)}", ignore, served=served)
        servers.append(server)
        return server, data

    yield start
    for server in servers:
        server.folder.close()


def flat(arrays):
    return np.concatenate([array.ravel() for name, array in sorted(arrays.items()) if "tracked" not in name])


def joint_multiplier(noise, mechanism):
    """What the measured noise on both vectors is worth, in units of their bounds."""
    parts = (mechanism.clip / flat(noise.weights).std(), mechanism.statistics_clip / flat(noise.statistics).std())
    return 1 / math.hypot(*parts)


def test_the_clipping_and_noise_that_the_server_applies(start):
    """Rounds from the same state draw the same noise, so their difference is one client's whole effect."""
    server, _ = start(*PRIVATE, "privacy.statistics_clip=0.01", "privacy.statistics_share=0.5")
    mechanism, state = server.plan()[1].stages.privacy, server.state
    huge = state.model.like({name: np.full_like(array, 1e4) for name, array in state.model.arrays.items()})

    def moved_by(*replies):
        server.state = state
        server.absorb(list(replies))
        new = server.state.model
        statistics = privacy.changes(new.statistics, state.model.statistics)
        weights = {name: array - state.model.weights[name] for name, array in new.weights.items()}
        return new.like({name: 3 * array for name, array in (weights | statistics).items()})

    noise, one = moved_by(), moved_by(Update(0, huge.weights, huge.statistics, 2**30, {}))
    assert np.linalg.norm(flat(one.weights) - flat(noise.weights)) == pytest.approx(mechanism.clip, rel=1e-3)
    change = np.linalg.norm(flat(one.statistics) - flat(noise.statistics))
    assert change == pytest.approx(mechanism.statistics_clip, rel=1e-3)
    assert joint_multiplier(noise, mechanism) == pytest.approx(state.spending.multiplier, rel=0.04)
    np.testing.assert_equal(moved_by(unreadable(0, "gone"), Update(1, {}, {}, 1, {})).arrays, noise.arrays)


@pytest.mark.parametrize("seeded", [True, False])
def test_the_clipping_and_noise_that_a_client_applies(start, seeded):
    server, data = start(*LOCAL, "privacy.clip=0.01", "privacy.statistics_clip=0.01", "privacy.statistics_share=0.5")
    task, model = server.plan()[1], server.state.model

    def sent(task):
        update = pipeline.answer(task, model, data.train[:40], 0, Hardware("cpu"), seeded)
        assert (update.samples, update.metrics) == (1, {})
        assert not any(array.any() for name, array in update.statistics.items() if "tracked" in name)
        return ModelState(update.delta, update.statistics)

    bare = sent(staged(task, privacy=task.stages.privacy.model_copy(update={"client_multiplier": None})))
    assert [norm(bare.weights), norm(bare.statistics)] == pytest.approx([0.01, task.stages.privacy.statistics_clip])
    noisy = sent(task)
    noise = model.like({name: array - bare.arrays[name] for name, array in noisy.arrays.items()})
    assert joint_multiplier(noise, task.stages.privacy) == pytest.approx(2 * server.state.spending.multiplier, rel=0.1)
    assert np.array_equal(flat(sent(task).weights), flat(noisy.weights)) == seeded


def test_compression_comes_after_the_noise_and_a_failure_sends_noise_alone(start, monkeypatch):
    server, data = start(*LOCAL, "compression.name=int8")
    task, model = server.plan()[1], server.state.model
    failed = {name: array * np.nan for name, array in model.weights.items()}
    monkeypatch.setattr(pipeline, "train_locally", lambda *args: Update(0, failed, model.statistics, 9, {}))
    sent = task.stages.compression.open(pipeline.answer(task, model, data.train, 0, Hardware()), model)
    assert flat(sent.delta).std() == pytest.approx(2 * task.stages.privacy.client_multiplier / 0.9**0.5, rel=0.03)


def test_statistics_survive_any_noise():
    received = {"n.running_mean": np.float32([1, -2]), "n.running_var": np.float32([4, 0.01])}
    local = {"n.running_mean": np.float32([2, -2.05]), "n.running_var": np.float32([3, 0.02])}
    found = privacy.moved(received, privacy.changes(local, received))
    np.testing.assert_allclose(flat(found), flat(local), rtol=1e-5)
    for _ in range(40):
        found = privacy.moved(found, dict.fromkeys(found, np.float32([1e30, -1e30])))
    assert found["n.running_var"].tolist() == [privacy.MOST_VARIANCE, privacy.LEAST_VARIANCE]


def test_secret_noise_is_normal_and_cohorts_are_poisson():
    assert stats.kstest(SecretDraws().standard_normal((50_000,), np.float64), "norm").pvalue > 1e-9
    config = fedspike.load_config("quickstart", "federation.clients=100", "federation.per_round=10")
    for secret in (False, True):
        sizes = [len(poisson_cohort(config, round, range(50), secret)) for round in range(1500)]
        assert (np.mean(sizes), np.var(sizes)) == pytest.approx((5, 4.5), rel=0.25)


def test_a_private_run_withholds_what_the_noise_does_not_cover(train):
    folder = train(*PRIVATE)
    allowed = {
        "round",
        "clients",
        "dropped",
        "upload_bytes",
        "download_bytes",
        "lr",
        "epsilon",
        "seconds",
        "evaluation_seconds",
    }
    assert records(folder)[0].keys() == allowed | {"accuracy", "nll", "brier", "ece", "version"}
    assert (summary(folder)["train_samples"], (folder / "shards.json").exists()) == (None, False)
    assert "without a guarantee" in summary(folder)["privacy_note"]
    assert ("privacy" in summary(train()), "noise.strength gives none" in summary(train())["privacy_note"]) == (
        False,
        True,
    )


@pytest.mark.slow
def test_a_real_server_draws_in_secret_and_stores_no_cohort(start):
    models, cohorts = [], []
    for _ in range(2):
        server, _ = start(*PRIVATE, "federation.clients=100", "federation.per_round=50", served=True)

        def play_round(server=server):
            cohort, task = server.plan(range(100))
            assert not task.stages.privacy.simulated
            cohorts.append(tuple(cohort))
            server.absorb([unreadable(client, "gone") for client in cohort])

        found = server.run(play_round, lambda *_: pytest.fail("a private run asked for a survey"))
        models.append(model_bytes(server.folder.path))
    assert (len(set(models)), len(set(cohorts)), found["privacy"]["simulation"]) == (2, 6, False)
    assert [found[key] for key in ("upload_bytes", "download_bytes", "dropped_updates", "seconds")] == [None] * 4
    assert not Stopwatch().take().keys() & server.planned.task.stages.privacy.recorded(Stopwatch().take()).keys()
    assert [line["clients"] or line["dropped"] or line.get("seconds") for line in server.state.history] == [None] * 3


def test_a_repeated_round_is_counted_and_the_run_stops_within_its_budget(cli, small_npz, tmp_path, monkeypatch):
    def crash_in_round_2(task, *args, **more):
        if task.round == 2:
            raise KeyboardInterrupt
        return pipeline.answer(task, *args, **more)

    with monkeypatch.context() as patch:
        patch.setattr(inline, "answer", crash_in_round_2)
        assert cli("run", *settings(small_npz, *LOCAL), "--inline", "--out", "run").status == 130
    for _ in range(2):
        status, _, err = cli("resume", "run", "--inline")
        assert (status, "Stopping after round 2" in err) == (0, True), err
    found = fedspike.load_run("run").summary["privacy"]
    assert (found["releases"], found["stopped_early"], found["epsilon"] <= 8) == (3, True, True)
    expected = [gaussian_epsilon(found["noise_multiplier"], releases) for releases in (1, 3)]
    assert [line["epsilon"] for line in records(tmp_path / "run")] == pytest.approx(expected)
    for change in ("federation.rounds=9", "privacy.epsilon=9"):
        assert "cannot change in the private run" in cli("resume", "run", change, "--inline").err


def test_a_second_attempt_at_a_round_is_counted_too(start):
    server, _ = start(*LOCAL)
    server.plan(attempt=0), server.plan(attempt=1)
    assert budget.spent(server.state) == pytest.approx(gaussian_epsilon(server.state.spending.multiplier, 2))


def test_the_ledger_holds_across_runs_whatever_the_server_asks(tmp_path):
    path = tmp_path / "state/ledger.json"
    Ledger.open(path, 4, None).charge(2)
    ledger = Ledger.open(path, None, None)
    assert ledger.charge(2).spent == pytest.approx(gaussian_epsilon(2, 2))
    for multiplier in (1.5, 1e-6, None):
        with pytest.raises(StoppedError, match="privacy budget"):
            ledger.charge(multiplier)
    assert Ledger.open(path, 5, None).charge(1.5).releases == 3
    path.write_text(path.read_text()[:-9])
    with pytest.raises(fedspike.InputError, match="damaged"):
        Ledger.open(path, 9, None)


def test_a_device_with_a_budget_tells_nothing_else(small_npz, tmp_path):
    spec = make_spec((1, 14, 14), 10)
    device = Device(str(small_npz), tmp_path, Hardware("cpu"), ledger=Ledger.open(tmp_path / "ledger.json", 4, None))
    for noise_by in (None, "server"):
        answer = device.introduce(Hello(spec=spec, batch_size=8, noise_by=noise_by))
        assert (list(answer), str(tmp_path) in answer["problem"]) == (["problem"], False)
    first, second = (device.introduce(Hello(spec=spec, batch_size=8, noise_by="client")) for _ in range(2))
    assert (first["samples"], first["fingerprint"] == second["fingerprint"]) == (1, False)
    with pytest.raises(StoppedError, match="sends nothing"):
        device.permit(Evaluate(spec=spec))


@pytest.mark.parametrize(("shape", "classes", "left"), [((1, 14, 14), 4, range(50, 200)), ((1, 900, 900), 10, [0])])
def test_no_model_that_a_server_offers_draws_out_what_a_device_holds(
    start, small_npz, monkeypatch, shape, classes, left
):
    server, data = start(*LOCAL)
    task, device = server.plan()[1], Device(str(small_npz), server.folder.path, Hardware("cpu"))
    batches, spec = [], make_spec(shape, classes)
    monkeypatch.setattr(machine, "check_fits", lambda spec, batch, *rest: batches.append(batch))
    monkeypatch.setattr(machine, "total_memory", lambda: 2**24)
    assert (
        device.introduce(Hello(spec=spec, batch_size=9999, hold_out="groups", noise_by="client")).keys(),
        batches,
    ) == ({"samples", "fingerprint"}, [9999])
    assert len(device.training_data(0, spec, "groups")) in left
    assert norm(pipeline.answer(task, server.state.model, data.train[:0], 0, Hardware()).delta) > 100


def test_a_round_that_nobody_answers_is_counted(train):
    folder = train(*LOCAL, "faults.dropout=0.9")
    assert ([] in [line["clients"] for line in records(folder)], summary(folder)["privacy"]["releases"]) == (True, 3)


def test_a_delta_that_covers_the_sampling_ends_the_search():
    assert 0.1 < Accountant(50, 0.05, 0.01).multiplier(3) < 0.2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--epsilon", "-1"], "--epsilon should be"),
        (["--epsilon", "1", "--delta", "2"], "--delta should be"),
        (["--epsilon", "1", "--seeded-noise"], "cannot go with a privacy budget"),
        (["--ledger", "lost.json"], "Give --epsilon"),
    ],
)
def test_a_bad_budget_is_refused(cli, small_npz, tmp_path, flags, cause):
    provision(tmp_path / "keys", ["127.0.0.1:9"], 1)
    status, _, err = cli("join", bundle_path(tmp_path / "keys", "device-1"), "--data", small_npz, *flags)
    assert (status, cause in err) == (2, True), err


def test_a_stored_ledger_opens(tmp_path):
    stored = {"version": 1, "epsilon": 8.0, "delta": 1e-05, "releases": 2, "precision": 0.5}
    (tmp_path / "ledger.json").write_text(json.dumps(stored))
    assert Ledger.open(tmp_path / "ledger.json", None, None).balance().spent == pytest.approx(gaussian_epsilon(2, 2))
