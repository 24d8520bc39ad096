"""When each key is idle, which means that it changes nothing. A key in no rule always acts, or is refused elsewhere."""

from __future__ import annotations

import operator
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedspike.common import plugins
from fedspike.common.config.combinations import scores_each_client
from fedspike.common.config.schema import PREDICTIONS, Config
from fedspike.common.data.catalogue import CATALOGUE, HUB_PREFIX, SAMPLE, SPOKEN_SAMPLE
from fedspike.common.data.kinds import USUAL, kinds_by_key
from fedspike.common.plugins.method import has_hook
from fedspike.common.snn.layers.records import Layer, OverTime
from fedspike.common.snn.models.description import chosen, usual_layers, usual_neuron

if TYPE_CHECKING:
    from fedspike.common.data.dataset import Dataset


class Facts(NamedTuple):
    """What decides besides the config. Each is empty until it is known, so that no key is refused on a guess."""

    simulated: bool = False  # no node and no network takes part
    served: bool = False  # real devices hold the training data
    kind: str | None = None
    has_owners: bool | None = None
    has_no_sides: bool = False  # a sample is [steps, channels]
    has_ready_frames: bool = False  # of a signal that was not read from sound

    @property
    def is_timeless(self) -> bool:
        """The samples bring no time steps of their own."""
        return self.kind == USUAL

    def with_data(self, data: Dataset) -> Facts:
        has_owners = None if self.served else bool(data.train.owner_names)
        flat, ready = len(data.sample_shape) == 2, bool(data.signal and not data.signal.sample_rate)
        return self._replace(kind=data.kind, has_owners=has_owners, has_no_sides=flat, has_ready_frames=ready)

    def with_evident(self, config: Config) -> Facts:
        """The kind of a known dataset is plain before that is downloaded."""
        evident = config.data.kind or (USUAL if config.data.source in CATALOGUE else None)
        return self._replace(kind=self.kind or evident)


SIMULATED = Facts(simulated=True)


class Rule(NamedTuple):
    keys: str  # which are idle
    when: Callable[[Config, Facts], object]
    why: str  # {c} is the config, and {f} the facts
    way: str = ""  # to make them act
    anyway: dict[str, Any] = {}  # noqa: RUF012  # values that say what the run does without them
    acts_elsewhere: bool = False  # under another command, which may be given the same file


def _only_with(keys: str, other: str, *values: object, anyway: dict[str, Any] = {}) -> Rule:  # noqa: B006
    """They act if the other key has one of these values, or else is on. A plug-in that it names may read them too."""
    kind = next((kind for kind, key in plugins.KEYS.items() if key == other), None)

    def when(config: Config, _: Facts) -> bool:
        value = operator.attrgetter(other)(config)
        return not (value in values or (kind and plugins.is_own(kind, value))) if values else not value

    if values:
        return Rule(keys, when, f"{other} is {{c.{other}}}", f"set {other}={' or '.join(map(str, values))}", anyway)
    return Rule(keys, when, f"this run has no {other}", f"set {other}", anyway)


def _only_for(key: str, kinds: Sequence[str]) -> Rule:
    why = f"it is for data of the kind {' or '.join(kinds)}, and not {{f.kind}}"
    return Rule(key, lambda c, f: f.kind not in (None, *kinds), why, anyway={"model.encoding": "direct"})


def _has(config: Config, test: Callable[[Layer], bool]) -> bool:
    return any(map(test, usual_layers(config.model.name)))


def _is_torch_module(config: Config) -> bool:
    if not plugins.is_own("model", config.model.name):
        return False
    from fedspike.common.snn.models.from_spec import is_foreign  # which needs torch, as the plug-in did

    return is_foreign(config.model.name)


def _holds_arrays(config: Config) -> bool:
    return config.data.source in (*CATALOGUE, SPOKEN_SAMPLE) or str(config.data.source).lower().endswith(".npz")


def _holds_finished_signals(config: Config) -> bool:
    path = Path(config.data.source or "")
    if not (_holds_arrays(config) and zipfile.is_zipfile(path)):
        return config.data.source == SPOKEN_SAMPLE
    with zipfile.ZipFile(path) as arrays:
        return "signal.npy" in arrays.namelist()


def _has_attackers(config: Config) -> bool:
    return bool(config.faults.attack and config.faults.attackers)


SPLIT = "partition.scheme partition.alpha partition.self_balancing partition.min_samples partition.classes_per_client"
NEURON = "model.leak model.reset model.threshold model.burst model.surrogate_height"
NORM = "model.norm model.shift model.init_scale model.init_shift"
ADAM = "aggregation.adam_step aggregation.adam_beta aggregation.adam_tau"
PRIVACY = "privacy.delta privacy.noise_by privacy.clip privacy.statistics_clip privacy.statistics_share"
DOWNLOADED = tuple(name for name in CATALOGUE if name != SAMPLE)

# fmt: off
RULES = (
    *(_only_for(key, kinds) for key, kinds in kinds_by_key().items()),

    _only_with("data.rate", "data.read_by", "values"),
    _only_with("data.layout data.labels data.label_column data.owner_column data.skip_classes data.stride "
               "evaluation.shift_samples", "data.source"),
    _only_with("data.noise", "train.snr"),
    _only_with("partition.alpha partition.self_balancing", "partition.scheme", "dirichlet"),
    _only_with("partition.classes_per_client", "partition.scheme", "classes"),
    _only_with("partition.min_samples", "partition.scheme", "dirichlet", "iid", "classes"),
    _only_with("federation.cohort_steps", "federation.centralised"),
    _only_with("federation.cohort_steps", "train.steps"),
    _only_with("federation.max_staleness", "federation.mode", "async"),
    _only_with("fleet.period", "fleet.away"),
    _only_with("fleet.keep_up_with", "fleet.fit", "timesteps", "epochs"),
    _only_with("model.dropout_of model.dropout_before model.inference_dropout", "model.dropout",
               anyway={"model.inference_dropout": False}),
    _only_with("model.init_shift", "model.shift", anyway={"model.init_shift": 0}),
    _only_with("loss.prior_mean loss.prior_std", "loss.prior", "log-normal"),
    _only_with("train.adam_share train.refine", "train.optimiser", "muon"),
    _only_with("train.refine", "model.init"),
    _only_with("train.momentum", "train.optimiser", "sgd", "muon"),
    _only_with("train.decay_norms", "train.optimiser", "sgd", "adam", anyway={"train.decay_norms": False}),
    _only_with("train.decay_norms", "train.weight_decay", anyway={"train.decay_norms": False}),
    _only_with("train.cosine_rounds", "train.schedule", "cosine"),
    _only_with("train.drop_after train.drop_factor", "train.schedule", "step", anyway={"train.drop_after": []}),
    _only_with("train.drop_factor", "train.drop_after"),
    _only_with("train.earlier_plans", "train.schedule", "linear", "cosine"),
    _only_with("noise.scale", "noise.strength"),
    _only_with("aggregation.tolerate", "aggregation.rule", "trimmed-mean", "krum", "multi-krum"),
    _only_with("aggregation.bound", "aggregation.rule", "norm-bound"),
    _only_with(ADAM, "aggregation.optimiser", "adam"),
    _only_with("faults.attack faults.strength", "faults.attackers"),
    _only_with("faults.attackers", "faults.attack"),
    _only_with("faults.strength", "faults.attack", "sign-flip", "scaled", "noise", "statistics"),
    _only_with("runtime.low_memory", "model.engine", "auto"),
    _only_with("runtime.low_memory", "runtime.device", "auto", "cpu"),

    Rule("data.root data.download",
         lambda c, f: c.data.source not in DOWNLOADED and not str(c.data.source).startswith(HUB_PREFIX),
         "data.source is no dataset that is downloaded", anyway={"data.download": False}),
    Rule("data.layout data.labels data.label_column data.owner_column data.columns data.read_by",
         lambda c, f: _holds_arrays(c), "the data is arrays, without folders or headings"),
    Rule("data.window data.stride data.rate data.sample_rate data.seconds data.bands data.frames data.sensor "
         "data.image_size", lambda c, f: _holds_finished_signals(c),
         "the data holds finished samples", "name the raw recordings in data.source"),
    Rule("data.owner_column partition.follow_owners", lambda c, f: f.has_owners is False or c.data.source in CATALOGUE,
         "the data has no owners"),
    Rule("data.hold_out", lambda c, f: c.data.source in CATALOGUE and not (c.data.validation or scores_each_client(c)),
         "the data has a test set of its own, and nothing else is held out"),
    Rule("data.channels", lambda c, f: f.kind and not f.is_timeless and c.data.source,
         "data of the kind {f.kind} keeps its own channels"),
    Rule("data.noise train.snr", lambda c, f: f.has_ready_frames, "nothing says how the data's frames were made",
         "name the recordings in data.source", {"train.snr": []}),
    Rule("data.image_size train.flip", lambda c, f: f.has_no_sides,
         "a sample of this data has no height and width"),

    Rule(f"{SPLIT} noise.strength noise.scale faults.dropout aggregation.rule aggregation.lr aggregation.momentum "
         f"aggregation.optimiser aggregation.tolerate aggregation.bound {ADAM}", lambda c, f: c.federation.centralised,
         "a centralised run has no clients and no server", "set federation.centralised=false",
         {"aggregation.rule": "weighted-mean", "aggregation.lr": 1, "aggregation.optimiser": "sgd"}),
    Rule(f"{SPLIT} partition.follow_owners", lambda c, f: f.served,
         "real devices bring their own data", "give it to `fedspike partition`", acts_elsewhere=True),
    Rule("data.validation", lambda c, f: f.served,
         "it splits training data, which this server does not hold", "give its data a val folder", acts_elsewhere=True),
    Rule(f"{SPLIT} federation.clients", lambda c, f: f.has_owners and c.partition.follow_owners,
         "each of the data's owners is one client", "set partition.follow_owners=false", {"partition.scheme": "owner"}),
    Rule("federation.per_round",  # it must stay free to follow federation.clients down
         lambda c, f: f.simulated and c.federation.concurrency and c.federation.buffer
         and c.federation.per_round < c.federation.clients, "federation.concurrency and .buffer take its place"),
    Rule("federation.sampler",
         lambda c, f: c.federation.centralised or c.federation.mode == "async" or c.privacy.by_server
         or c.privacy.is_shared,
         "this run chooses its own clients, since it is centralised, asynchronous or private",
         anyway={"federation.sampler": "uniform"}),
    Rule("fleet.fit fleet.keep_up_with", lambda c, f: f.simulated and c.fleet.spread in (None, 1),
         "all simulated devices are equally fast", "set fleet.spread", {"fleet.fit": "none"}),
    Rule("fleet.fit fleet.keep_up_with",
         lambda c, f: c.fleet.fit == "timesteps" and f.is_timeless and c.model.timesteps == 1,
         "the network has only one time step to cut", "set fleet.fit=epochs"),
    Rule("network.wait_for network.quorum network.deadline network.silence network.linger network.max_samples "
         "network.hand_out",
         lambda c, f: f.simulated, "a simulation has no network", "use `fedspike serve` or `fedspike testbed`",
         acts_elsewhere=True),
    Rule("runtime.threads runtime.low_memory", lambda c, f: f.served,
         "the server does not train, and each device chooses for itself", "use the options of `fedspike join`",
         acts_elsewhere=True),

    Rule(f"{NEURON} model.shift model.init_scale model.init_shift neuron.name surrogate.name runtime.low_memory",
         lambda c, f: not c.model.has_spikes, "this network has no spikes", anyway={"model.burst": 1}),
    Rule("model.timesteps model.encoding model.norm model.prediction loss.per_step",
         lambda c, f: f.is_timeless and not c.model.has_spikes, "this network has no time steps and no spikes",
         anyway={"model.timesteps": 1, "model.encoding": "direct", "model.prediction": "mean-logits"}),
    Rule("model.spiking", lambda c, f: c.model.spiking != c.model.has_spikes, "{c.model.name} is a twin already"),
    Rule("model.leak model.reset", lambda c, f: usual_neuron(c) == "plif",
         "PLIF neurons learn their leak, and reset to zero", anyway={"model.reset": "zero"}),
    Rule("model.leak", lambda c, f: usual_neuron(c) == "adaptive", "adaptive neurons learn their leak"),
    Rule("model.leak model.reset model.threshold", lambda c, f: usual_neuron(c) == "own",
         "the neuron {c.neuron.name} has settings of its own"),
    Rule("model.surrogate_height", lambda c, f: chosen("surrogate", c.surrogate) == "own",
         "the surrogate {c.surrogate.name} gives the gradient as it is", anyway={"model.surrogate_height": 1}),
    Rule(f"{NORM} train.decay_norms", lambda c, f: _has(c, lambda layer: layer.norm == "warming"),
         "{c.model.name} has norms of its own",
         anyway={"model.norm": "shared", "model.shift": True, "train.decay_norms": True}),
    Rule("model.norm model.init_filters runtime.low_memory",
         lambda c, f: _has(c, lambda layer: isinstance(layer, OverTime)),
         "it is for the layers of an image network, which {c.model.name} lacks",
         anyway={"model.norm": "shared", "model.init_filters": "random"}),
    Rule(f"model.encoding {NEURON} {NORM} model.init_gain model.init_filters runtime.low_memory "
         "model.spiking neuron.name surrogate.name",
         lambda c, f: _is_torch_module(c), "{c.model.name} is a torch module, with none of fedspike's layers",
         anyway={"model.encoding": "direct", "model.spiking": True}),
    Rule("model.leak model.reset model.norm loss.per_step",
         lambda c, f: f.is_timeless and c.model.timesteps == 1 and not _is_torch_module(c),
         "the network has only one time step", "raise model.timesteps",
         {"model.reset": "zero", "model.norm": "shared"}),  # which NIR asks for
    Rule("model.prediction",
         lambda c, f: f.is_timeless and c.model.timesteps == 1 and not (c.model.dropout or _is_torch_module(c)),
         "the network has only one time step", anyway={"model.prediction": "mean-logits"}),
    Rule("model.init_gain model.init_filters model.init_scale model.init_shift", lambda c, f: c.model.init,
         "the first weights are those of model.init"),
    Rule("data.mean data.std", lambda c, f: c.model.init and Path(c.model.init).suffix in ("", ".safetensors"),
         "the input is scaled as model.init was trained"),

    Rule("loss.error", lambda c, f: c.loss.name not in PREDICTIONS,
         "loss.name is {c.loss.name}", "set loss.name=aot", {"loss.error": "ce"}),
    Rule("loss.per_step", lambda c, f: c.loss.name not in ("ce", "sdfil"),
         "the loss {c.loss.name} gets each step's logits in any case", anyway={"loss.per_step": True}),
    Rule("loss.error loss.label_noise", lambda c, f: plugins.is_own("loss", c.loss.name),
         "the loss {c.loss.name} is a plug-in's, which gets the plain labels"),
    Rule("loss.bottleneck", lambda c, f: c.loss.name == "sdfil",
         "the loss sdfil always has its bottleneck", "set loss.name=ce", {"loss.bottleneck": True}),
    Rule("loss.beta loss.layers loss.prior loss.prior_mean loss.prior_std", lambda c, f: not c.loss.has_bottleneck,
         "the loss {c.loss.name} has no bottleneck", "set loss.bottleneck=true", {"loss.beta": 0}),
    Rule("train.epochs", lambda c, f: c.train.steps,
         "train.steps is {c.train.steps}, and takes its place", "set train.steps=none"),

    Rule(PRIVACY, lambda c, f: not c.privacy.epsilon, "this run is not private", "set privacy.epsilon"),
    Rule("privacy.colluding", lambda c, f: not c.privacy.is_shared,
         "no client counts on another's noise", "set privacy.epsilon and privacy.noise_by=shared"),
    Rule("noise.strength noise.scale network.max_samples", lambda c, f: c.privacy.epsilon,
         "a private run has the noise of privacy.epsilon alone, and all its clients weigh the same"),
    Rule("aggregation.optimiser", lambda c, f: c.aggregation.optimiser == "nesterov" and not c.aggregation.momentum,
         "without momentum, nesterov steps as sgd does", "set aggregation.momentum"),
    Rule("evaluation.settle_samples",
         lambda c, f: c.privacy.epsilon or c.aggregation.rule != "weighted-mean" or _has_attackers(c),
         "a run that is private, attacked, or has another rule than weighted-mean does not settle its statistics"),
    Rule("evaluation.personal evaluation.temperature", lambda c, f: has_hook(c.method, "local"),
         "under {c.method.name} each client always scores its own model, which takes no temperature",
         anyway={"evaluation.personal": True}),
)
# fmt: on
