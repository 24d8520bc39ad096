"""A method replaces the loss, reads its client's data, and shares its state with a sampler."""

import numpy as np
import pytest
import torch
from helpers import ROOT, make_spec, model_bytes, records, run_tiny
from torch.nn import functional as F

import fedspike
from fedspike import plugin
from fedspike.client.pipeline import answer
from fedspike.common.data.dataset import Samples
from fedspike.common.events import ignore
from fedspike.common.hardware import Hardware
from fedspike.server.run.first_model import first_model
from fedspike.server.schedule.tasks import make_task
from fedspike.server.state import read_checkpoint

PIXELS = np.random.default_rng(0).integers(256, size=(21, 1, 8, 8), dtype=np.uint8)
SHARD = Samples(PIXELS, np.arange(21) % 3)


def update_of(*words):
    plain = "noise.strength=0", "loss.label_shift=false", "loss.per_step=false", "train.batch_size=8"
    config = fedspike.load_config("quickstart", *plain, *words)
    model = first_model(config, spec := make_spec(), ignore)
    return answer(make_task(config, spec, 1), model, SHARD, 0, Hardware.of(config))


@pytest.mark.parametrize("loss", ["ce", "sdfil"])
def test_a_replaced_loss_is_the_only_one_beside_the_bottlenecks(loss):
    @plugin.method("scaled")
    class Scaled(plugin.Method):
        class Settings(plugin.Settings):
            by: float = 1

        def whole_loss(self, client, batch):
            return self.settings.by * F.cross_entropy(batch.logits.mean(0), batch.labels)

    words = f"loss.name={loss}", "train.steps=1", "train.weight_decay=0"
    usual, same = update_of(*words), update_of(*words, "method.name=scaled")
    assert same.metrics["loss"] == pytest.approx(usual.metrics["loss"])
    assert same.delta["fc2.weight"] == pytest.approx(usual.delta["fc2.weight"], abs=1e-7)
    assert usual.delta["fc2.weight"].any()
    assert not update_of(*words, "method.name=scaled", "method.by=0").delta["fc2.weight"].any()


def test_a_method_reads_all_its_clients_data_as_it_is_and_changes_nothing_by_that():
    seen = []

    @plugin.method("reader")
    class Reader(plugin.Method):
        def begin(self, client):
            seen.extend(client.batches())

    read, usual = update_of("method.name=reader", "train.flip=true"), update_of("train.flip=true")
    samples, labels = map(torch.cat, zip(*seen, strict=True))
    assert ([len(own) for own, _ in seen], labels.tolist()) == ([8, 8, 5], SHARD.labels.tolist())
    assert samples.numpy() == pytest.approx(PIXELS / 127.5 - 1, abs=1e-6)
    assert all((own == usual.delta[name]).all() for name, own in read.delta.items())


@pytest.mark.slow
def test_the_example_of_a_loss(small_npz):
    words = f"plugins={ROOT / 'examples/replaced_loss.py'}", "method.name=margins", "federation.rounds=1"
    plain, skewed = (run_tiny(small_npz, *words, f"method.tau={tau}").metrics[0]["loss"] for tau in (0, 3))
    assert skewed < plain  # the margins tell it which classes a client holds


@pytest.mark.slow
def test_a_sampler_draws_by_the_methods_state_also_after_a_resume(small_npz, cli):
    words = [f"plugins={ROOT / 'examples/method_and_sampler.py'}", "method.name=rate-change"]
    words += ["federation.sampler=most-changed", "train.schedule=constant"]
    run = run_tiny(small_npz, *words, "federation.rounds=2").folder
    kept = read_checkpoint(run / "checkpoint.safetensors").kept
    expected = sorted(range(5), key=lambda client: kept[f"method.{client}"])[2:]
    assert cli("resume", run, "federation.rounds=3", "--inline").status == 0
    assert records(run)[2]["clients"] == sorted(expected) != [0, 1, 2]
    assert model_bytes(run) == model_bytes(run_tiny(small_npz, *words).folder)


def test_clients_keep_their_turns_through_a_resume(small_npz, cli):
    run = run_tiny(small_npz, "federation.sampler=in-turn", "federation.per_round=1", "federation.rounds=2").folder
    assert cli("resume", run, "federation.rounds=5", "--inline").status == 0
    assert sorted(client for line in records(run) for client in line["clients"]) == list(range(5))
