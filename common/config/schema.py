"""Every key, with its type and range. The comment beside or above each is its entry in docs/config.md.

The defaults are the SDFIL paper's settings, with our own options off. Stored configs rely on them:
a new key defaults to the behaviour that there was without it, or else `versions.py` gives older configs that.
"""

import unicodedata
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

CONFIG_VERSION = 2
FIRST_SHIFT = 0.2
MAX_STEPS = 1000
MAX_BURST = 63  # up to here, a byte holds the sum of a pool's four counts
PREDICTIONS = {"aot": "mean-probabilities", "last-step": "last-step"}  # by loss
ROBUST_RULES = ("median", "trimmed-mean", "krum", "multi-krum", "norm-bound")

Positive = Annotated[float, Field(gt=0, le=1e30)]  # the bound keeps it a finite float32
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Whole = Annotated[int, Field(ge=0, le=1_000_000)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Epsilon = Annotated[float, Field(ge=0.01, le=1e6)]
Delta = Annotated[float, Field(ge=1e-12, le=0.1)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1, max_length=64)]  # built in or a plug-in's; `checking.py` looks it up
Value = Annotated[float, Field(ge=-1e30, le=1e30)]
_composed = AfterValidator(lambda name: unicodedata.normalize("NFC", name))
_none_is_a_word = BeforeValidator(lambda name: "none" if name is None else name)  # the parser takes it for no value
ClassName = Annotated[Text, _composed]
Precision = Literal["float32", "mixed", "int8"]
KindName = Literal["image", "series", "audio", "events"]  # the folders of data/kinds
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
SampleRate = Annotated[int, Field(ge=1000, le=192_000)]
Seconds = Annotated[float, Field(ge=0.01, le=60)]
Rate = Annotated[float, Field(ge=1e-3, le=1e9)]
Side = Annotated[int, Field(ge=1, le=4096)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Part(Section):
    """Chooses a registered thing by name. Keys beyond the fields are that thing's own settings: see `parts.py`."""

    model_config = ConfigDict(extra="allow")


class PixelRules(Section):
    """What an image file leaves open. A model keeps them, to read new files as it read its training images."""

    value_range: tuple[Value, ...] | None = None  # The values of black and white, such as [0, 4095].
    background: Literal["black", "white"] | None = None  # What lies behind transparent parts.
    frame: Count | None = None  # Which frame of a file to read, from 1.

    @model_validator(mode="after")
    def _has_two_ends(self) -> Self:
        ends = self.value_range
        if ends is not None and not (len(ends) == 2 and ends[1] - ends[0] >= 1e-30):
            raise ValueError("data.value_range must be the values of black and white, the lower first, such as [0, 1].")
        return self

    @property
    def rules(self) -> "PixelRules":
        return PixelRules(**{name: getattr(self, name) for name in PixelRules.model_fields})

    def over(self, others: "PixelRules") -> "PixelRules":
        """These where they are set, and else the others."""
        return others.model_copy(update={name: value for name, value in self.rules if value is not None})


class DataConfig(PixelRules):
    source: Text | None = "cifar10"  # A known name, a path, `hf:NAME`, `plugin:NAME`, or `none` on a server.
    classes: tuple[ClassName, ...] = ()  # The class names in order.
    root: Text | None = None  # Where known datasets are kept, or else `~/.cache/fedspike/data`.
    download: bool = True  # Download a known dataset that is missing.
    validation: BelowOne = 0.0  # The share of the training set on which rounds are scored.
    hold_out: Literal["groups", "samples"] = "groups"  # Hold out whole owners or recordings, or single samples.
    image_size: Annotated[int, Field(ge=1, le=512)] | None = None  # Resize images to this side.
    channels: Annotated[int, Field(ge=1, le=64)] | None = None  # 1 for grey, and 3 for colour.
    # Whether a folder's first level names classes or owners.
    layout: Literal["class-first", "owner-first"] = "class-first"
    owner_column: Text = "owner"  # The table's column that names owners.
    label_column: Text | None = None  # The table's column that holds labels.
    labels: Literal["folders", "table"] | None = None  # Where labels come from in a folder that also has a table.
    skip_classes: tuple[Annotated[str, _composed], ...] = ()  # Classes to leave out. `""` is the empty label.
    show: bool = True  # Keep a few samples in the run folder, for the report.
    kind: KindName | None = None  # Unset, it follows from the files.
    window: Steps | None = None  # The rows of a sample of a series, or else the whole recording or 128.
    stride: Count | None = None  # The rows between windows, or else a whole window.
    columns: tuple[Text, ...] = ()  # The headings of a series' channels.
    rate: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None  # The rows a second to which a series is resampled.
    # How a table's columns are told apart. Older runs keep `headings`.
    read_by: Literal["values", "headings"] = "values"
    sample_rate: SampleRate = 16_000  # Audio is resampled to this.
    seconds: Seconds | None = None  # The length of a sample of audio, or else what fits 95% of them.
    frames: Steps | None = None  # The steps of audio or events: 50, or 6 for a camera.
    bands: Annotated[int, Field(ge=1, le=256)] = 40  # The number of mel bands.
    noise: Text | None = None  # A folder of background recordings to mix into audio.
    sensor: tuple[Side, ...] = ()  # An event sensor's height and width.
    mean: tuple[Value, ...] = ()  # Each channel's mean, in place of the measured one.
    std: tuple[Annotated[float, Field(ge=1e-30, le=1e30)], ...] = ()  # Each channel's deviation, with `data.mean`.

    @model_validator(mode="after")
    def _fits_a_signal(self) -> Self:
        if len(self.sensor) not in (0, 2):
            raise ValueError("data.sensor must be the sensor's height and width, such as [260, 346].")
        if len(self.mean) != len(self.std):
            raise ValueError("data.mean and data.std must each have one number for each channel.")
        return self

    @model_validator(mode="after")
    def _has_classes(self) -> Self:
        if (self.source is None or self.classes) and not 2 <= len(set(self.classes)) == len(self.classes):
            way = " Or name the data in data.source, which is empty." if self.source is None else ""
            raise ValueError(f"data.classes must list two or more classes, each once, such as [cat, dog].{way}")
        return self


class PartitionConfig(Part):
    scheme: Name = "dirichlet"  # How samples are dealt out.
    alpha: Positive = 0.5  # Dirichlet α. Smaller is more skewed.
    self_balancing: bool = True  # A client that holds its share gets no later classes.
    min_samples: Count = 10  # The least that a client is dealt.
    classes_per_client: Count = 2  # How many classes the scheme `classes` gives each client.
    follow_owners: bool = False  # Each owner is one client, unless you set `federation.clients` or a scheme.


class FederationConfig(Part):
    clients: Count = 100  # K, the number of clients.
    per_round: Count = 10  # P, the clients in a round.
    rounds: Count = 100  # The number of rounds.
    sampler: Name = "uniform"  # With `in-turn`, all clients train before any trains again.
    centralised: bool = False  # Train on the pooled data instead.
    cohort_steps: bool = True  # A centralised round takes `train.steps` P times. Older runs keep `false`.
    mode: Literal["sync", "async"] = "sync"  # With `async`, the server steps once enough updates are in.
    concurrency: Count | None = None  # How many train at once with `async`, or else P.
    buffer: Count | None = None  # The updates in an `async` round, or else P, but at most K/2.
    max_staleness: Whole = 50  # An update that missed more rounds is dropped.

    @property
    def at_once(self) -> int:
        return min(self.clients, self.concurrency or self.per_round)

    @property
    def buffer_size(self) -> int:
        """A buffer for all clients would wait for the slowest again."""
        return min(self.clients, self.buffer or min(self.per_round, self.clients // 2 or 1))

    @model_validator(mode="after")
    def _cohort_fits(self) -> Self:
        if self.per_round > self.clients:
            raise ValueError(
                f"federation.per_round is {self.per_round}, but federation.clients is {self.clients}. "
                "Lower the first or raise the second."
            )
        return self


class FleetConfig(Section):
    # How many times slower the slowest simulated device is than the fastest.
    spread: Annotated[float, Field(ge=1, le=1e6)] | None = None
    samples_per_second: Rate = 1000.0  # The fastest device's pace.
    upload_mbps: Rate | None = None  # A simulated link's rate for updates, in Mbit/s.
    download_mbps: Rate | None = None  # The same for the model.
    away: Annotated[float, Field(ge=0, le=0.99)] = 0.0  # The share of time that a simulated device is away.
    period: Rate = 60.0  # The seconds in which it is away once.
    wait_share: Annotated[float, Field(gt=0, le=1)] = 1.0  # A simulated round ends when this share has answered.
    # What a slow device cuts to keep up.
    fit: Annotated[Literal["none", "timesteps", "epochs"], _none_is_a_word] = "none"
    keep_up_with: Share = 0.5  # From 0 for the fastest device to 1 for the slowest.

    @property
    def simulated_keys(self) -> list[str]:
        """Those that are set, and describe devices that only a simulation has."""
        return [f"fleet.{key}" for key in self.model_dump(exclude_defaults=True, exclude={"fit", "keep_up_with"})]


class Architecture(Part):
    """The model settings that travel with the weights."""

    name: Name = "vgg9-bntt"  # The network.
    spiking: bool = True  # `false` gives its twin, with ReLUs in place of neurons. `vgg9-ann` is VGG9's.
    width: Annotated[float, Field(gt=0, le=16)] = 1.0  # Multiplies each hidden layer's size.
    timesteps: Steps = 20  # T, for images. A signal has its own.
    # How images become input. `retina` is direct, with contrast and colour strengthened.
    encoding: Literal["poisson", "poisson-unsigned", "direct", "retina"] = "poisson"
    leak: Share = 0.95  # The share of its potential that a neuron keeps.
    reset: Literal["subtract", "zero"] = "subtract"  # What a spike does to the potential.
    threshold: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0  # A neuron fires above this.
    burst: Annotated[int, Field(ge=1, le=MAX_BURST)] = 1  # The most spikes that a neuron fires in one step.
    surrogate_height: Positive = 0.3  # The peak of the surrogate gradient.
    norm: Literal["per-step", "shared"] = "per-step"  # A batch norm for each step (BNTT), or one for all.
    shift: bool = False  # The norms learn a shift.
    dropout: BelowOne = 0.0  # The share that is dropped at each step.
    dropout_of: Literal["spikes", "connections"] = "spikes"  # `connections` is DropConnect.
    dropout_before: Literal["linear", "all"] = "linear"  # Which layers' inputs are dropped.
    # Dropout at inference. Unset, it is on for `mean-probabilities` or several passes.
    inference_dropout: bool | None = None
    passes: Annotated[int, Field(ge=1, le=1000)] = 1  # A prediction is the mean of so many passes.
    # How the steps become one answer. Unset, it follows from the loss.
    prediction: Literal["mean-logits", "mean-probabilities", "last-step"] | None = None

    @model_validator(mode="after")
    def _dropout_fits(self) -> Self:
        if self.dropout_of == "connections" and self.dropout_before == "all":
            raise ValueError("model.dropout_of=connections thins linear layers only. Set model.dropout_before=linear.")
        if self.passes > 1 and not (self.drops_at_inference or (self.has_spikes and self.is_poisson)):
            raise ValueError(
                f"model.passes is {self.passes}, but every pass would give the same answer. "
                "Set model.dropout above 0, and leave model.inference_dropout on."
            )
        return self

    @property
    def has_spikes(self) -> bool:
        """Stored runs name VGG9's twin in place of setting `spiking`."""
        return self.spiking and self.name != "vgg9-ann"

    @property
    def is_poisson(self) -> bool:
        return self.encoding.startswith("poisson")

    @property
    def drops_at_inference(self) -> bool:
        usual = self.prediction == "mean-probabilities" or self.passes > 1
        return self.dropout > 0 and (usual if self.inference_dropout is None else self.inference_dropout)

    @property
    def steps(self) -> int:
        return self.timesteps


class ModelConfig(Architecture):
    init_gain: Positive = 2.0  # The gain of the Xavier initialisation.
    init_filters: Literal["random", "structured"] = "random"  # `structured` starts from edge and colour filters.
    init_scale: Annotated[float, Field(gt=0, le=100)] = 1.0  # The norms' first γ.
    init_shift: Annotated[float, Field(ge=-100, le=100)] = FIRST_SHIFT  # The norms' first shift.
    init: Text | None = None  # A model file, run folder or state dict to start from.
    engine: Literal["auto", "reference"] = "auto"  # Fast kernels, or plain PyTorch.

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(exclude=ModelConfig.model_fields.keys() - Architecture.model_fields))


class NeuronConfig(Part):
    name: Name | None = None  # The neuron of every layer. Unset, it is the network's own.


class SurrogateConfig(Part):
    name: Name | None = None  # The gradient of a spike. Unset, it is the network's own.


class LossConfig(Part):
    name: Name = "sdfil"  # The loss.
    beta: NonNegative = 0.003  # The weight of the KL term.
    layers: Literal["last", "all"] = "last"  # The hidden layers that have a bottleneck.
    prior: Literal["gaussian", "log-uniform", "log-normal"] = "gaussian"  # The bottleneck's prior.
    prior_mean: Annotated[float, Field(ge=-1e6, le=1e6)] = 0.0  # The log-normal prior's μ.
    prior_std: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0  # The log-normal prior's σ.
    label_noise: BelowOne = 0.0  # The noise that replaces the zeros of one-hot labels.
    label_shift: bool = False  # Add the log of a client's label shares to its logits.
    per_step: bool = False  # Average the steps' cross-entropies, and not their logits.
    error: Literal["mse", "ce"] = "mse"  # The error of `aot` and `last-step`.
    bottleneck: bool = False  # Add SDFIL's bottleneck to another loss.

    @property
    def has_bottleneck(self) -> bool:
        return self.bottleneck or self.name == "sdfil"


class MethodConfig(Part):
    name: Name = "fedavg"  # The federated method.


class TrainConfig(Section):
    epochs: Count = 5  # Local epochs a round.
    steps: Count | None = None  # Batches a round, in place of epochs.
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = 32  # The samples in a step, at least 2.
    balance: Share = 0.0  # How far an epoch evens out the classes, up to 1.
    optimiser: Literal["sgd", "adam", "muon"] = "sgd"  # It starts afresh every round.
    lr: Positive = 0.1  # The learning rate in round 1.
    adam_share: Annotated[float, Field(gt=0, le=100)] = 0.02  # With Muon, Adam's share of the rate.
    # With Muon and `model.init`, the share of the rate that is used. The readout then follows its plain gradient.
    refine: Annotated[float, Field(gt=0, le=1)] | None = None
    momentum: BelowOne = 0.95  # The momentum of SGD and Muon.
    weight_decay: NonNegative = 5e-4  # Added to the gradient, or with Muon applied to the weights.
    decay_norms: bool = True  # SGD and Adam also decay the norms.
    schedule: Literal["step", "cosine", "linear", "constant"] = "step"  # How the rate changes over the rounds.
    cosine_rounds: Count | None = None  # The cosine reaches 0 after these, or else at the end.
    drop_after: tuple[Count, ...] = (40, 60, 80)  # The rounds after which `step` drops.
    drop_factor: Annotated[float, Field(ge=1, le=1e6)] = 5.0  # What it divides by.
    earlier_plans: tuple[tuple[Count, Count], ...] = ()  # `resume` keeps here the rounds played and then planned.
    flip: bool = False  # Mirror half of the images.
    max_shift: Annotated[int, Field(ge=0, le=64)] = 0  # Move samples by up to so many pixels or steps.
    mask: BelowOne = 0.0  # Hide up to this share of each side.
    jitter: BelowOne = 0.0  # Vary a signal's speed and level.
    snr: tuple[Annotated[float, Field(ge=-100, le=100)], ...] = ()  # Mix noise into audio, from and to so many dB down.
    proximal: NonNegative = 0.0  # Add FedProx's term with this μ to any method.

    @model_validator(mode="after")
    def _has_two_ends(self) -> Self:
        if self.snr and not (len(self.snr) == 2 and self.snr[0] <= self.snr[1]):
            raise ValueError("train.snr must be two numbers of decibels, the lower first, such as [3, 45].")
        return self


class NoiseConfig(Section):
    strength: NonNegative = 0.0  # The paper's update noise, which guarantees no privacy.
    scale: Literal["relative", "absolute"] = "relative"  # Whether that noise scales with the update.


class AggregationConfig(Part):
    rule: Name = "weighted-mean"  # How updates are combined.
    lr: Positive = 1.0  # The server's learning rate.
    momentum: BelowOne = 0.0  # The server's momentum, or FedAdam's β₁.
    optimiser: Literal["sgd", "nesterov", "adam"] = "sgd"  # `adam` is FedAdam.
    adam_step: Positive = 0.01  # FedAdam's η.
    adam_beta: BelowOne = 0.99  # FedAdam's β₂.
    adam_tau: Positive = 1e-3  # FedAdam's τ.
    tolerate: Annotated[float, Field(gt=0, lt=0.5)] = 0.3  # The hostile share that `trimmed-mean` and Krum assume.
    bound: Positive | None = None  # The longest Δ under `norm-bound`, or else the median.
    secure: bool = False  # The server learns only the sum of a round's updates.


class PrivacyConfig(Section):
    epsilon: Epsilon | None = None  # The budget, which makes a run private.
    delta: Delta = 1e-5  # Keep it well below 1/K.
    noise_by: Literal["server", "client", "shared"] = "server"  # Who adds the noise.
    colluding: Annotated[float, Field(ge=0, le=0.3)] = 0.1  # The share of a cohort whose noise the server may know.
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0  # The longest Δ in round 1. It shrinks with the rate.
    # The same for the running statistics, as a root mean square.
    statistics_clip: Annotated[float, Field(ge=1e-6, le=100)] = 0.5
    statistics_share: Annotated[float, Field(ge=1e-3, le=0.999)] = 0.1  # Their share of the budget.

    @property
    def by_server(self) -> bool:
        return self.epsilon is not None and self.noise_by == "server"

    @property
    def is_shared(self) -> bool:
        return self.epsilon is not None and self.noise_by == "shared"


class CompressionConfig(Part):
    name: Name | None = None  # The codec of uploads.
    download: Literal["float32", "float16"] = "float32"  # The type of the model on its way to clients.


class FaultsConfig(Section):
    dropout: BelowOne = 0.0  # The chance that a drawn client does not answer.
    attack: Literal["sign-flip", "scaled", "label-flip", "noise", "statistics"] | None = None  # A simulated attack.
    attackers: Share = 0.0  # The share of clients that play it.
    strength: Annotated[float, Field(gt=0, le=1e6)] = 10.0  # The attack's factor.


class EvaluationConfig(Section):
    every: Annotated[int, Field(ge=0)] = 1  # Rounds between scores. 0 scores only the last.
    settle_samples: Whole = 0  # At the end, measure the running statistics again on so many samples.
    personal: bool = False  # Each client scores its model on data that it holds back.
    temperature: bool = False  # At the end, fit a temperature on the validation split.
    shift_samples: Whole = 0  # At the end, score so many corrupted test samples.


class NetworkConfig(Section):
    wait_for: Count | None = None  # The real devices that round 1 waits for, or else K.
    quorum: Count | None = None  # The updates that a round needs, or else half of P.
    deadline: Annotated[float, Field(gt=0, le=1e7)] = 600.0  # The seconds that a device has for a round.
    silence: Annotated[float, Field(ge=5, le=1e7)] = 20.0  # The silent seconds after which a device is gone.
    linger: Annotated[float, Field(ge=0, le=1e7)] = 60.0  # The seconds to wait for absent devices at the end.
    hand_out: Literal["unless-worse", "always"] = "unless-worse"  # Whether devices get a clearly worse final model.
    # The cap on a device's weight, or else 10 times the median.
    max_samples: Annotated[int, Field(ge=1, le=2**40)] | None = None


class RuntimeConfig(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"  # `auto` takes a GPU if there is one.
    threads: Annotated[int, Field(ge=1, le=256)] = 1  # The threads of each simulated client.
    low_memory: bool = False  # On a CPU, compute currents again instead of keeping them.
    # Where the hardware can, training multiplies in bfloat16 with `mixed`, and on a CPU in bytes with `int8`.
    precision: Precision = "float32"
    tensorboard: bool = False  # Also log to `tensorboard/` in the run folder.


@dataclass(frozen=True)
class _Origins:
    given: dict[str, Any] = field(default_factory=dict, compare=False)


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0  # Every random draw derives from it.
    plugins: tuple[Text, ...] = ()  # Python files with your own code, which are run.
    data: DataConfig = DataConfig()
    partition: PartitionConfig = PartitionConfig()
    federation: FederationConfig = FederationConfig()
    fleet: FleetConfig = FleetConfig()
    model: ModelConfig = ModelConfig()
    neuron: NeuronConfig = NeuronConfig()
    surrogate: SurrogateConfig = SurrogateConfig()
    loss: LossConfig = LossConfig()
    method: MethodConfig = MethodConfig()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    aggregation: AggregationConfig = AggregationConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    compression: CompressionConfig = CompressionConfig()
    faults: FaultsConfig = FaultsConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    network: NetworkConfig = NetworkConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    _origins: _Origins = _Origins()

    @property
    def given(self) -> dict[str, Any]:
        """The layer in which the user has set each key. This is neither stored nor compared."""
        return self._origins.given

    @property
    def is_secure(self) -> bool:
        """Whether all that clients send goes into a secure sum."""
        return self.aggregation.secure or self.privacy.is_shared

    def with_given(self, given: dict[str, Any]) -> Self:
        config = self.model_copy()
        config._origins = _Origins(given)
        return config

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        if (self.network.quorum or 0) > self.federation.per_round:
            raise ValueError(
                f"network.quorum is {self.network.quorum}, but federation.per_round is {self.federation.per_round}. "
                "Lower the first or raise the second."
            )
        return self
