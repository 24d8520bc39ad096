"""A part's own settings stand beside its name, and exist only while it is chosen."""

import pytest
import torch
from helpers import ROOT, model_bytes, run_tiny

import fedspike
from fedspike import InputError, load_config, plugin
from fedspike.common.config.loading import to_yaml
from fedspike.common.formats.model_file import read_model
from fedspike.common.snn.models.from_spec import make_network
from fedspike.server.schedule.tasks import make_task
from fedspike.sim.sweep.plan import read_sweep

EXAMPLE = f"plugins={ROOT / 'examples/own_settings.py'}"
BOTH = EXAMPLE, "model.name=stack", "loss.name=focal"


class Amount(plugin.Settings):
    amount: int = 1


def test_settings_are_typed_checked_and_spelt_out():
    config = load_config("quickstart", *BOTH, "model.depth=3")
    assert (config.model.depth, config.loss.gamma) == (3, 2.0)
    assert "  gamma: 2.0\n" in to_yaml(config)
    with pytest.raises(InputError, match=r"model.depth is '9', but it must be at most 8"):
        load_config("quickstart", *BOTH, "model.depth=9")
    with pytest.raises(InputError, match=r"loss.gama is no setting of the loss focal, which has loss.gamma"):
        load_config("quickstart", *BOTH, "loss.gama=1")
    with pytest.raises(InputError, match=r"model.widht on the command line. Did you mean model.width"):
        load_config("quickstart", "model.widht=1")
    with pytest.raises(InputError, match=r"Unknown key model.depth on the command line"):
        load_config("quickstart", EXAMPLE, "model.depth=3")


def test_settings_go_with_their_part(tmp_path):
    (file := tmp_path / "config.yaml").write_text(to_yaml(load_config("quickstart", *BOTH, "method.name=fedprox")))
    other = load_config(file, "model.name=vgg6-bntt", "method.name=moon")
    assert (other.model.model_extra, other.loss.model_extra) == ({}, {"gamma": 2.0})
    assert other.method == load_config("quickstart", "method.name=moon").method


def test_a_typo_in_a_file_that_spells_out_every_key_is_refused(tmp_path):
    (file := tmp_path / "config.yaml").write_text(to_yaml(load_config()).replace("  rounds:", "  round:"))
    with pytest.raises(InputError, match=r"Did you mean federation.rounds"):
        load_config(file)


def test_a_setting_may_not_take_a_keys_name():
    class Wide(plugin.Settings):
        width: int = 1

    plugin.model("wide", Wide)(lambda settings: None)
    with pytest.raises(InputError, match=r"model.width is a key already"):
        load_config("quickstart", "model.name=wide")


def test_a_sweep_varies_a_setting_in_the_cells_that_have_it():
    cells = read_sweep({"grid": {"loss.name": ["ce", "focal"], "loss.gamma": [0, 1]}}, None, [EXAMPLE]).cells
    assert [cell.configs[0].loss.model_extra for cell in cells] == [{}, {}, {"gamma": 0}, {"gamma": 1}]
    with pytest.raises(InputError, match=r"loss.gama is no setting of the loss focal"):
        read_sweep({"grid": {"loss.name": ["ce", "focal"], "loss.gama": [0, 1]}}, None, [EXAMPLE])


@pytest.mark.slow
def test_the_example_trains_and_its_settings_stay_with_the_model_and_reach_devices(small_npz, cli):
    short = *BOTH, "model.depth=3", "federation.rounds=1"
    run, other = run_tiny(small_npz, *short, "loss.gamma=1"), run_tiny(small_npz, *short)
    assert model_bytes(run.folder) != model_bytes(other.folder)
    assert len(fedspike.load_model(run.folder / "model.safetensors").stack) == 4

    task = make_task(run.config, read_model(run.folder).spec, 1)
    received = type(task).model_validate_json(task.model_dump_json())
    assert (len(make_network(received.spec).stack), received.loss.gamma) == (4, 1)

    assert "model.depth cannot change" in cli("resume", run.folder, "model.depth=2", "--inline").err
    assert cli("resume", run.folder, "federation.rounds=2", "--inline").status == 0
    with pytest.raises(InputError, match=r"model.depth=3"):
        run_tiny(small_npz, *BOTH, f"model.init={run.folder}")


@pytest.mark.slow
def test_functions_of_each_kind_get_their_settings(small_npz):
    seen = {}

    @plugin.model("flat", Amount)
    def flat(num_classes, settings):
        seen["model"] = settings.amount
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, num_classes))

    @plugin.rule("first", Amount)
    def first(deltas, samples, settings):
        seen["aggregation"] = settings.amount
        return deltas[0]

    @plugin.sampler("some", Amount)
    def some(round, settings):
        seen["federation"] = settings.amount
        return round.clients[:2]

    @plugin.partition("dealt", Amount)
    def dealt(split, settings):
        seen["partition"] = settings.amount
        return split.rng.permutation(len(split.labels)) % split.clients

    amounts = {"model": 2, "aggregation": 3, "federation": 4, "partition": 5}
    names = "model.name=flat", "aggregation.rule=first", "federation.sampler=some", "partition.scheme=dealt"
    run_tiny(small_npz, *names, "loss.name=ce", *(f"{key}.amount={own}" for key, own in amounts.items()))
    assert seen == amounts
