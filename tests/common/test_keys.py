"""Each key that the user sets changes the run or is refused. A new key needs an entry in ACTING."""

import json
import re

import numpy as np
import pytest
import signals
from helpers import records, summary
from PIL import Image
from safetensors.numpy import load_file

import fedspike
from fedspike.common.config.checking import KEYS
from fedspike.common.config.idle import idle_by, refuse_idle, refuse_idle_in_all
from fedspike.common.config.idle_rules import RULES, SIMULATED, Facts
from fedspike.common.config.loading import load_config, read_config, read_overrides, to_yaml, with_settings
from fedspike.common.data.sources import load_dataset
from fedspike.common.errors import InputError
from fedspike.server.run.start_or_resume import load_run_data
from fedspike.sim.inline import run_inline
from fedspike.sim.job import NewRun
from fedspike.sim.sweep.plan import SWEEPS, read_sweep

BASE = """data.source=images.npz federation.clients=4 federation.per_round=3 federation.rounds=2 model.width=0.0625
    model.timesteps=3 model.init_gain=3 train.batch_size=8 partition.min_samples=2 evaluation.settle_samples=0
    runtime.device=cpu"""
SIGNAL = "model.name=conv1d model.timesteps=20 partition.scheme=iid"
SERIES, AUDIO = f"{SIGNAL} data.source=series", f"{SIGNAL} data.source=audio data.frames=6"
EVENTS, PICTURES = (
    "data.source=events data.kind=events data.frames=3 partition.scheme=iid",
    "data.source=pictures partition.scheme=iid",
)
TABLE = f"{SIGNAL} data.source=readings.csv data.window=8 data.columns=[a,b] data.label_column=label"
ASYNC, FIT = "federation.mode=async fleet.spread=8", "fleet.spread=8 fleet.fit=epochs"
PRIVATE, ATTACKED = "privacy.epsilon=8", "faults.attack=scaled faults.attackers=0.5"
FEDADAM, STEPPED = "aggregation.optimiser=adam", "train.schedule=step train.drop_after=[1]"

# Settings under which the keys after them act, each with a value that changes what the run writes.
ACTING = {
    "": """seed=1 data.classes=[3,2,1,0] data.validation=0.25 data.image_size=6 data.channels=3 data.skip_classes=[0]
        data.show=false data.source=pictures data.value_range=[0,300]
        partition.scheme=iid partition.alpha=5 partition.self_balancing=false partition.min_samples=14
        federation.clients=5 federation.per_round=2 federation.rounds=1 federation.centralised=true
        federation.sampler=in-turn
        federation.mode=async fleet.spread=4 fleet.samples_per_second=10 fleet.upload_mbps=1 fleet.download_mbps=1
        fleet.away=0.5 model.name=vgg6-bntt model.width=0.07 model.timesteps=2 model.encoding=poisson model.leak=0.5
        model.reset=zero model.threshold=0.5 model.burst=2 model.surrogate_height=0.5 model.norm=shared
        model.shift=false model.dropout=0.2 model.prediction=last-step model.init_gain=2 model.init_filters=structured
        model.spiking=false neuron.name=plif surrogate.name=arctan
        model.init_scale=2 model.init_shift=0.5 model.init=first loss.name=aot loss.beta=0.1 loss.layers=all
        loss.prior=log-uniform loss.label_noise=0.1 loss.label_shift=false loss.per_step=false method.name=fedprox
        train.epochs=2 train.steps=1 train.batch_size=4 train.balance=1 train.optimiser=adam train.lr=0.2
        train.momentum=0.5 train.weight_decay=0.1 train.decay_norms=false train.schedule=constant train.cosine_rounds=9
        train.flip=true train.max_shift=1 train.mask=0.5 train.proximal=1 noise.strength=2
        noise.scale=absolute aggregation.rule=median aggregation.lr=0.5 aggregation.momentum=0.1
        aggregation.optimiser=nesterov privacy.epsilon=8 compression.name=int4 compression.download=float16
        faults.dropout=0.4 evaluation.every=0 evaluation.settle_samples=20 evaluation.personal=true
        evaluation.shift_samples=2 aggregation.secure=true""",
    PICTURES: "data.layout=owner-first data.background=white data.frame=2 partition.follow_owners=true",
    TABLE: """data.window=6 data.stride=12 data.columns=[a] data.label_column=mood data.owner_column=room data.rate=5
        data.hold_out=samples""",
    f"{SERIES} data.mean=[0,0] data.std=[1,1]": "data.mean=[1e5,0] data.std=[30,1] train.jitter=0.5",
    AUDIO: "data.sample_rate=8000 data.seconds=0.2 data.frames=5 data.bands=8 train.snr=[0,9]",
    f"{AUDIO} train.snr=[0,9]": "data.noise=audio/a",
    EVENTS: "data.sensor=[9,13]",
    "partition.scheme=classes": "partition.classes_per_client=3",
    ASYNC: "federation.concurrency=4 federation.buffer=1 federation.max_staleness=0",
    "federation.centralised=true train.steps=1": "federation.cohort_steps=false",
    "fleet.spread=8": "fleet.wait_share=0.5 fleet.fit=epochs",
    "fleet.away=0.5": "fleet.period=0.001",
    FIT: "fleet.keep_up_with=0",
    "model.dropout=0.2": """model.dropout_of=connections model.dropout_before=all model.inference_dropout=true
        model.passes=2""",
    "loss.name=aot": "loss.error=ce loss.bottleneck=true",
    "loss.prior=log-normal": "loss.prior_mean=1 loss.prior_std=2",
    "federation.rounds=3": "train.earlier_plans=[[2,9]]",
    "train.optimiser=muon": "train.adam_share=0.5",
    "train.optimiser=muon model.init=first": "train.refine=0.5",
    STEPPED: "train.drop_after=[2] train.drop_factor=2",
    "aggregation.rule=trimmed-mean federation.clients=6 federation.per_round=6": "aggregation.tolerate=0.49",
    "aggregation.rule=norm-bound": "aggregation.bound=0.01",
    FEDADAM: "aggregation.adam_step=0.1 aggregation.adam_beta=0.5 aggregation.adam_tau=0.1",
    PRIVATE: """privacy.delta=1e-3 privacy.noise_by=client privacy.clip=0.1 privacy.statistics_clip=0.1
        privacy.statistics_share=0.5""",
    f"{PRIVATE} privacy.noise_by=shared federation.per_round=4": "privacy.colluding=0.3",
    ATTACKED: "faults.attack=noise faults.attackers=1 faults.strength=2",
    "data.validation=0.25": "evaluation.temperature=true",
}
# These leave a small simulation's results as they are, so the tests of their own features show what they do.
UNSEEN = {
    "": """plugins=[] data.kind=image model.engine=reference runtime.device=auto
        runtime.threads=2 runtime.low_memory=true runtime.precision=mixed runtime.tensorboard=true network.wait_for=2
        network.quorum=2 network.deadline=9 network.silence=9 network.linger=9 network.max_samples=9
        network.hand_out=always""",
    "data.source=mnist": "data.root=elsewhere data.download=true",
    PICTURES: "data.labels=folders",
    TABLE: "data.read_by=headings",
}
# Settings under which at least the keys after them are idle.
IDLE = {
    "": """privacy.noise_by privacy.clip aggregation.bound federation.max_staleness train.adam_share data.window
        data.bands fleet.fit network.deadline data.root data.columns loss.prior_mean train.jitter""",
    f"{SIGNAL} data.source=series.npz data.kind=series": "data.columns train.flip data.frames model.timesteps",
    f"{SERIES} partition.follow_owners=true partition.scheme=dirichlet": "partition.alpha data.channels",
    f"{SIGNAL} data.source=finished.npz": "data.window",
    "train.steps=2 train.optimiser=adam partition.scheme=iid noise.strength=0": "train.epochs train.momentum",
    "model.shift=false loss.name=aot train.weight_decay=0 train.schedule=constant": "loss.beta model.init_shift",
    "model.name=plif-mnist model.width=0.03": "train.decay_norms model.leak",
    "neuron.name=adaptive": "model.leak",
    "plugins=own.py neuron.name=bare surrogate.name=flat": "model.threshold model.surrogate_height",
    "model.name=vgg9-ann model.engine=reference": "model.timesteps model.threshold neuron.name",
    "model.timesteps=1 fleet.spread=8 fleet.fit=timesteps": "model.leak model.prediction fleet.keep_up_with",
    "federation.centralised=true": "aggregation.lr noise.strength partition.alpha federation.cohort_steps",
    "model.init=first aggregation.momentum=0 aggregation.optimiser=nesterov": "model.init_gain aggregation.optimiser",
    f"{ASYNC} federation.concurrency=2 federation.buffer=2 train.drop_after=[]": "federation.per_round",
    f"{PICTURES} partition.scheme=owner federation.clients=3 method.name=fedper": "partition.min_samples",
    f"{AUDIO} train.optimiser=muon": "data.channels data.sensor data.image_size data.value_range model.init_filters",
    PRIVATE: "noise.strength evaluation.settle_samples federation.sampler",
    "plugins=own.py model.name=plain loss.name=mine": "model.leak loss.label_noise",
}
PLUGIN = """
import torch
from fedspike import plugin
plugin.model("plain")(lambda num_classes: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, num_classes)))
plugin.neuron("bare")(type("Bare", (plugin.Neuron,), {"step": lambda self, current, state: (self.spike(current), ())}))
plugin.surrogate("flat")(lambda distance: 0 * distance + 0.1)
plugin.loss("mine")(lambda logits, labels, spikes: torch.nn.functional.cross_entropy(logits.mean(0), labels))
"""


def cases(table):
    return [pytest.param(context, word, id=word) for context, words in table.items() for word in words.split()]


WORDS = {case.id.partition("=")[0]: case.id for case in cases(ACTING) + cases(UNSEEN)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("keys"), np.random.default_rng(0)
    labels = np.arange(80) % 4
    images, waves = rng.integers(256, size=(80, 8, 8), dtype=np.uint8), rng.normal(size=(80, 12, 2))
    for name, x, more in (
        ("images", images, {}),
        ("series", waves, {}),
        ("finished", waves, {"signal": '{"kind": "series"}'}),
    ):
        np.savez(folder / name, x_train=x[:64], y_train=labels[:64], x_test=x[64:], y_test=labels[64:], **more)
    for kind in ("series", "audio", "events"):
        signals.lay_out(kind, folder / kind, each=5)
    for label, owner, number in np.ndindex(2, 3, 8):
        first, second = (Image.fromarray(rng.integers(256, size=(8, 8, 4), dtype=np.uint8)) for _ in range(2))
        path = signals.made(folder / f"pictures/{'ab'[label]}/{'xyz'[owner]}/{number}.tif")
        first.save(path, save_all=True, append_images=[second])
    rows = (
        f"{row / 10},{rng.normal():.3f},{rng.normal():.3f},"
        f"{'uv'[row // 48 % 2]},{'pq'[row // 96 % 2]},o{row // 96},r{row // 192}"
        for row in range(960)
    )
    (folder / "readings.csv").write_text("\n".join(["time,a,b,label,mood,owner,room", *rows]))
    (folder / "own.py").write_text(PLUGIN)
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch, _own_folders):
    monkeypatch.chdir(folder)


def given_by_nobody(*words):
    context = "data.frame=1 data.background=black" * any("pictures" in word for word in words)
    settings = dict(word.split("=", 1) for word in " ".join((BASE, context, *words)).split())
    return with_settings(load_config(), read_overrides(map("=".join, settings.items())))


@pytest.fixture(scope="module")
def written(folder, tmp_path_factory):
    """A run's tensors, its figures but for times and a loss that it may not train on, and its files' names."""
    done = {}

    def run(config, out=None):
        if config.model.init and not (folder / "first").exists():
            run(given_by_nobody("seed=7"), folder / "first")
        if config not in done:
            run_inline(NewRun(config, out := out or tmp_path_factory.mktemp("run")))
            figures = json.dumps([records(out), {key: summary(out).get(key) for key in ("temperature", "shift")}])
            tensors = {name: own.tobytes() for name, own in load_file(out / "model.safetensors").items()}
            untimed = re.sub(r'"((?!simulated)\w*seconds|cross_entropy)": [^,}]*', "", figures)
            done[config] = tensors, untimed, sorted(path.name for path in out.iterdir())
        return done[config]

    return run


def idle_words(context):
    """Each key's entry, where that is idle under these settings."""
    config = given_by_nobody(context)
    facts = SIMULATED.with_data(load_dataset(config.data))
    words = {key: word for key, word in WORDS.items() if idle_by(key, config, facts)}
    return config, facts, words


def test_every_key_has_an_entry():
    assert sorted(case.id.partition("=")[0] for case in cases(ACTING) + cases(UNSEEN)) == sorted(KEYS)
    assert {key for rule in RULES for key in rule.keys.split()} <= set(KEYS)


@pytest.mark.parametrize("context", sorted({*ACTING, *UNSEEN}))
def test_a_key_is_accepted_where_it_acts(context):
    config = given_by_nobody(context)
    facts = Facts() if "mnist" in context else Facts().with_data(load_dataset(config.data))
    for word in f"{ACTING.get(context, '')} {UNSEEN.get(context, '')}".split():
        refuse_idle(changed := load_config(config, [word]), facts)
        assert word.partition("=")[0] in changed.given


@pytest.mark.full
@pytest.mark.parametrize(("context", "word"), cases(ACTING))
def test_an_accepted_key_changes_the_run(context, word, written):
    assert written(given_by_nobody(context, word)) != written(given_by_nobody(context))


@pytest.mark.parametrize("context", IDLE)
def test_an_idle_key_is_refused_by_name(context):
    config, _, words = idle_words(context)
    for key in IDLE[context].split():
        with pytest.raises(InputError, match=f"{key} among the overrides would change nothing: .*Leave it out"):
            fedspike.run(config, words[key], inline=True, progress=False)


@pytest.mark.full
@pytest.mark.parametrize("context", IDLE)
def test_the_refused_keys_would_have_changed_nothing(context, written):
    config, facts, words = idle_words(context)
    forced = [context]
    for key in ("evaluation.temperature", "fleet.fit", "fleet.period"):  # it needs a split; they start the clock
        words.pop(key, None)
    for key, word in words.items():
        try:
            more = given_by_nobody(*forced, word)
        except InputError:  # it is refused whoever sets it
            continue
        if all(idle_by(word.partition("=")[0], more, facts) for word in (*forced[1:], key)):
            forced.append(word)
    assert len(forced) > 20
    assert written(given_by_nobody(*forced)) == written(config)


@pytest.mark.full
def test_equally_fast_devices_cut_nothing(written):
    assert written(given_by_nobody("fleet.fit=epochs fleet.period=1"))[0] == written(given_by_nobody())[0]


def test_a_preset_that_counts_steps_refuses_epochs(cli):
    status, _, err = cli("run", "best-cifar10", "train.epochs=5")
    assert (status, "train.epochs on the command line would change nothing" in err) == (2, True)
    assert load_config("best-cifar10", ["train.epochs=5", "train.steps=none"]).train.epochs == 5


@pytest.mark.parametrize(
    "own_way", ["federation.centralised=true", "federation.mode=async", PRIVATE, f"{PRIVATE} privacy.noise_by=shared"]
)
def test_a_presets_sampler_gives_way_and_a_users_is_refused(own_way):
    assert load_config("short-cifar10", own_way.split()).federation.sampler == "in-turn"
    with pytest.raises(InputError, match=r"federation.sampler on the command line would change nothing"):
        load_config("quickstart", [*own_way.split(), "federation.sampler=in-turn"])


def test_a_short_file_is_refused_and_a_spelt_out_one_is_not(tmp_path):
    (short := tmp_path / "short.yaml").write_text("privacy.clip: 2")
    with pytest.raises(InputError, match=r"privacy.clip in .*short.yaml would change nothing: this run is not private"):
        load_config(short)
    assert load_config(short, ["privacy.epsilon=8"]).privacy.clip == 2
    (whole := tmp_path / "whole.yaml").write_text(to_yaml(read_config(short, [])))
    assert load_config(whole).privacy.clip == 2


def test_a_files_key_stays_when_the_command_line_turns_its_feature_off():
    assert load_config({"privacy": {"epsilon": 8, "clip": 2}}, ["privacy.epsilon=none"]).privacy.epsilon is None


def test_turning_off_what_is_off_anyway_is_accepted():
    assert not load_config("private", ["noise.strength=0", "faults.attackers=0", "fleet.fit=none"]).noise.strength


def test_a_server_refuses_what_its_devices_decide():
    for word in ("partition.alpha=0.1", "runtime.threads=2"):
        with pytest.raises(InputError, match=f"{word.partition('=')[0]} on the command line would change nothing"):
            load_run_data(read_config("edge", [word, "data.source=images.npz"]), True, print)


@pytest.mark.parametrize("facts", [SIMULATED, Facts(served=True)])
def test_one_file_may_hold_the_keys_of_a_simulation_and_of_a_server(tmp_path, facts):
    file = tmp_path / "both.yaml"
    file.write_text("extends: edge\npartition.alpha: 0.1\nnetwork.deadline: 30\nruntime.threads: 2\n")
    refuse_idle(read_config(file, []), facts)
    file.write_text(file.read_text() + "partition.scheme: iid\n")
    with pytest.raises(InputError, match=r"partition\.alpha .* would change nothing"):
        refuse_idle(read_config(file, []), facts)


@pytest.mark.parametrize(
    "grid",
    [
        {"partition.alpha": [0.1, 1], "partition.scheme": ["iid", "classes"]},
        {"data.window": [4, 8]},
        {"network.deadline": [4, 8]},
    ],
)
def test_a_sweep_refuses_a_key_that_acts_in_no_cell(grid, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(grid))} in the dict would change nothing"):
        fedspike.sweep({"data.source": "images.npz", "grid": grid}, out=tmp_path / "out", inline=True)


@pytest.mark.slow
def test_a_sweep_takes_a_key_that_acts_in_some_cells_and_a_stored_one_goes_on(tmp_path, monkeypatch):
    (base := tmp_path / "base.yaml").write_text(to_yaml(given_by_nobody("federation.rounds=1")))
    some = {"extends": base, "partition.alpha": 5, "grid": {"partition.scheme": ["iid", "dirichlet"]}}
    assert len(fedspike.sweep(some, out=tmp_path / "some", inline=True)) == 2

    idle = {"extends": base, "privacy.clip": 2}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("fedspike.common.config.idle.RULES", ())
        fedspike.sweep(idle, out=tmp_path / "stored", inline=True)
    assert fedspike.sweep(idle, out=tmp_path / "stored", inline=True)[0][1].summary


@pytest.mark.parametrize("name", SWEEPS)
def test_a_shipped_sweep_has_no_idle_key(name):
    refuse_idle_in_all((cell.configs[0], SIMULATED) for cell in read_sweep(name).cells)


@pytest.mark.slow
def test_a_stored_run_with_idle_keys_resumes_and_takes_no_new_one(cli, tmp_path):
    run_inline(NewRun(given_by_nobody("privacy.clip=2 federation.rounds=1"), out := tmp_path / "run"))
    for word, told in ("network.deadline=9", "would change nothing"), ("model.widht=1", "Did you mean model.width"):
        status, _, err = cli("resume", out, word, "--inline")
        assert (status, told in err) == (2, True)
    assert cli("resume", out, "federation.rounds=2", "--inline").status == 0
