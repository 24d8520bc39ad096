import re
import runpy

import pytest
from helpers import ROOT

from fedspike import InputError, load_config
from fedspike.common.config.checking import KEYS
from fedspike.common.config.loading import PRESETS, read_config, to_yaml
from fedspike.common.config.schema import Config


def write(tmp_path, text, name="config.yaml", encoding="utf-8"):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def test_the_paper_presets_are_table_4_with_our_options_off():
    config = load_config("paper-cifar10")
    assert config == Config()
    assert (config.federation.clients, config.federation.per_round, config.federation.rounds) == (100, 10, 100)
    train, model, loss = config.train, config.model, config.loss
    assert (train.epochs, train.batch_size, train.lr, train.momentum, train.weight_decay) == (5, 32, 0.1, 0.95, 5e-4)
    assert (model.timesteps, model.leak, model.surrogate_height, model.init_gain, loss.beta) == (
        20,
        0.95,
        0.3,
        2,
        0.003,
    )
    assert not any([model.shift, loss.label_shift, loss.per_step, train.flip, config.aggregation.momentum])
    assert load_config("paper-cifar100") == load_config("paper-CIFAR10", "data.source=CIFAR-100")


def test_quickstart_is_the_federation_that_the_readme_describes():
    config = load_config()
    assert (config.federation.clients, config.federation.per_round, config.partition.alpha) == (20, 4, 0.5)
    assert (config.loss.name, config.model.name, config.noise.strength) == ("sdfil", "vgg9-bntt", 1)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_resolved_config_reads_back(tmp_path, preset):
    config = read_config(preset, ["data.source=./données: 1 #2", "train.lr=1e-7", "train.earlier_plans=[[3, 5]]"])
    assert load_config(write(tmp_path, to_yaml(config))) == config


def test_exponents_are_numbers(tmp_path):
    assert load_config(write(tmp_path, "train:\n  lr: 5e-4\n")).train.lr == 0.0005
    assert load_config("quickstart", "train.lr=5e-4").train.lr == 0.0005


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("seed: 10\r\ntrain:\r\n  flip: true\r\n", "utf-8-sig"),
        ("seed: 10\ntrain: {flip: yes}\n", "utf-16"),
        ("---\nseed: 010  # ten\ntrain.flip: True\nnoise:\n  # strength: 3\n", "utf-8"),
        ("# réglages\nseed: '10'\ntrain:\n    flip: on  \n\n", "utf-8"),
        ('{"seed": 10.0, "train": {"flip": true}}', "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert load_config(write(tmp_path, text, encoding=encoding)) == load_config("quickstart", "seed=10", "train.flip=1")


def test_layers_and_paths(tmp_path):
    write(tmp_path, "extends: paper-cifar10\nseed: 1\ndata: {source: images}\ntrain: {lr: 1}", "base/a.yaml")
    config = load_config(write(tmp_path, "extends: base/a.yaml\nseed: 2\ntrain: {epochs: 7}"), "seed=3")
    assert (config.seed, config.train.lr, config.train.epochs, config.model.timesteps) == (3, 1, 7, 20)
    assert config.data.source == str(tmp_path / "base" / "images")


BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join(['*' + a] * 30)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  lr: fast", "train.lr is 'fast', but it must be a number"),
        ("train:\n  lr: .nan", "train.lr is '.nan'"),
        ("train:\n  lr: inf", "train.lr is 'inf'"),
        ("train:\n  lr: true", "train.lr is 'true'"),
        ("train:\n  lr:", "train.lr is empty"),
        ("train:\n  lr: -1", "train.lr is '-1', but it must be greater than 0"),
        ("train:\n  batch_size: 1", "train.batch_size"),
        ("federation:\n  rounds: 2.5", "federation.rounds is '2.5', but it must be a whole number"),
        ("loss:\n  prior: gauss", "'gaussian', 'log-uniform' or 'log-normal'"),
        ("train:\n  epocs: 2", "Did you mean train.epochs?"),
        ("fedration:\n  rounds: 2", "Did you mean federation.rounds?"),
        ("lr: 0.1", "Did you mean train.lr?"),
        ("extend: quickstart", "Did you mean extends?"),
        ("noise: 2", "noise.strength"),
        ("train:\n  lr: 1\n  lr: 2", "train.lr twice, on lines 2 and 3"),
        ("train:\n  lr: 1\ntrain.lr: 2", "train.lr twice"),
        ("train:\n  lr: 1\ntrain:\n  epochs: 2", "train twice"),
        ("federation: {clients: 10, per_round: 20}", "federation.per_round is 20, but federation.clients is 10"),
        ("train:\n\tlr: 1", "line 2: not valid YAML"),
        ("", "is empty"),
        ("seed:1", "a space after the colon"),
        ("extends: config.yaml", "extends itself"),
        ("extends: quikstart", "Did you mean quickstart?"),
        ("version: 3", "Upgrade fedspike"),
        ("seed: !!python/object/apply:os.getpid []", "seed is []"),
        pytest.param("seed: " + "[" * 5000, "nested more than", id="deep"),
        pytest.param("a: &a {b: *a}", "nested more than", id="endless"),
        pytest.param(BOMB, "more than 10,000 values", id="aliases"),
        pytest.param("#" * 70_000, "over 64 KiB", id="long"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(write(tmp_path, text))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.lr=fast"], "train.lr is 'fast'"),
        (["train.lrr=1"], "Did you mean train.lr?"),
        (["seed=1", "seed=2"], "seed is given twice"),
        (["seed"], "Write key=value"),
        (["federation.per_round=21"], "federation.per_round is 21, but federation.clients is 20"),
    ],
)
def test_a_bad_override_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("quickstart", *overrides)


def test_the_key_reference_is_up_to_date():
    reference = runpy.run_path(str(ROOT / "docs/key_reference.py"))
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert page == reference["page"](), "run python docs/key_reference.py"
    assert re.findall(r"^- `([\w.]+)`[ :]", page.partition("## Keys")[2], re.MULTILINE) == list(KEYS)
    assert [name for name in PRESETS if f"`{name}`" not in page] == []
