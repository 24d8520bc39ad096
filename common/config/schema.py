"""Every setting, with its type and range. docs/config.md explains each.

The defaults are the SDFIL paper's settings, with our own options off. Stored configs rely on them:
a new key defaults to the behaviour that there was without it, or else `versions.py` gives older configs that.
"""

import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

CONFIG_VERSION = 2
FIRST_SHIFT = 0.2
MAX_STEPS = 1000
PREDICTIONS = {"aot": "mean-probabilities", "last-step": "last-step"}  # by loss
ROBUST_RULES = ("median", "trimmed-mean", "krum", "multi-krum", "norm-bound")

Positive = Annotated[float, Field(gt=0, le=1e30)]  # the bound keeps it a finite float32
NonNegative = Annotated[float, Field(ge=0, le=1e30)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Epsilon = Annotated[float, Field(ge=0.01, le=1e6)]
Delta = Annotated[float, Field(ge=1e-12, le=0.1)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1, max_length=64)]  # built in or a plug-in's; `checking.py` looks it up
Value = Annotated[float, Field(ge=-1e30, le=1e30)]
_composed = AfterValidator(lambda name: unicodedata.normalize("NFC", name))
ClassName = Annotated[Text, _composed]
Kind = Literal["image", "series", "audio", "events"]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
SampleRate = Annotated[int, Field(ge=1000, le=192_000)]
Seconds = Annotated[float, Field(ge=0.01, le=60)]
Rate = Annotated[float, Field(ge=1e-3, le=1e9)]
Side = Annotated[int, Field(ge=1, le=4096)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PixelRules(Section):
    """What an image file leaves open. A model keeps them, to read new files as it read its training images."""

    value_range: tuple[Value, ...] | None = None
    background: Literal["black", "white"] | None = None
    frame: Count | None = None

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
    source: Text | None = "cifar10"
    classes: tuple[ClassName, ...] = ()
    root: Text | None = None
    download: bool = True
    validation: BelowOne = 0.0
    hold_out: Literal["groups", "samples"] = "groups"
    image_size: Annotated[int, Field(ge=1, le=512)] | None = None
    channels: Annotated[int, Field(ge=1, le=64)] | None = None
    layout: Literal["class-first", "owner-first"] = "class-first"
    owner_column: Text = "owner"
    label_column: Text | None = None
    labels: Literal["folders", "table"] | None = None
    skip_classes: tuple[Annotated[str, _composed], ...] = ()
    show: bool = True
    kind: Kind | None = None
    window: Steps | None = None
    stride: Count | None = None
    columns: tuple[Text, ...] = ()
    rate: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None
    read_by: Literal["values", "headings"] = "values"
    sample_rate: SampleRate = 16_000
    seconds: Seconds | None = None
    frames: Steps | None = None
    bands: Annotated[int, Field(ge=1, le=256)] = 40
    sensor: tuple[Side, ...] = ()
    mean: tuple[Value, ...] = ()
    std: tuple[Annotated[float, Field(ge=1e-30, le=1e30)], ...] = ()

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


class PartitionConfig(Section):
    scheme: Name = "dirichlet"
    alpha: Positive = 0.5
    self_balancing: bool = True
    min_samples: Count = 10
    classes_per_client: Count = 2
    follow_owners: bool = False


class FederationConfig(Section):
    clients: Count = 100
    per_round: Count = 10
    rounds: Count = 100
    sampler: Name = "uniform"
    centralised: bool = False
    mode: Literal["sync", "async"] = "sync"
    concurrency: Count | None = None
    buffer: Count | None = None
    max_staleness: Annotated[int, Field(ge=0, le=1_000_000)] = 50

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
    spread: Annotated[float, Field(ge=1, le=1e6)] | None = None
    samples_per_second: Rate = 1000.0
    upload_mbps: Rate | None = None
    download_mbps: Rate | None = None
    away: Annotated[float, Field(ge=0, le=0.99)] = 0.0
    period: Rate = 60.0
    wait_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    fit: Literal["none", "timesteps", "epochs"] = "none"
    keep_up_with: Annotated[float, Field(ge=0, le=1)] = 0.5

    @property
    def simulated_keys(self) -> list[str]:
        """Those that are set, and describe devices that only a simulation has."""
        return [f"fleet.{key}" for key in self.model_dump(exclude_defaults=True, exclude={"fit", "keep_up_with"})]


class Architecture(Section):
    """The model settings that travel with the weights."""

    name: Name = "vgg9-bntt"
    width: Annotated[float, Field(gt=0, le=16)] = 1.0
    timesteps: Steps = 20
    encoding: Literal["poisson", "poisson-unsigned", "direct", "retina"] = "poisson"
    leak: Annotated[float, Field(ge=0, le=1)] = 0.95
    reset: Literal["subtract", "zero"] = "subtract"
    threshold: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
    burst: Annotated[int, Field(ge=1, le=63)] = 1  # up to here, bfloat16 holds a pool's quarters exactly
    surrogate_height: Positive = 0.3
    norm: Literal["per-step", "shared"] = "per-step"
    shift: bool = False
    dropout: BelowOne = 0.0
    dropout_of: Literal["spikes", "connections"] = "spikes"
    dropout_before: Literal["linear", "all"] = "linear"
    inference_dropout: bool | None = None
    passes: Annotated[int, Field(ge=1, le=1000)] = 1
    prediction: Literal["mean-logits", "mean-probabilities", "last-step"] | None = None

    @model_validator(mode="after")
    def _dropout_fits(self) -> Self:
        if self.dropout_of == "connections" and self.dropout_before == "all":
            raise ValueError("model.dropout_of=connections thins linear layers only. Set model.dropout_before=linear.")
        if self.passes > 1 and not (self.drops_at_inference or (self.spiking and self.is_poisson)):
            raise ValueError(
                f"model.passes is {self.passes}, but every pass would give the same answer. "
                "Set model.dropout above 0, and leave model.inference_dropout on."
            )
        return self

    @model_validator(mode="after")
    def _can_burst(self) -> Self:
        if self.burst > 1 and self.name in ("plif-mnist", "plif-cifar"):
            raise ValueError(f"model.burst is {self.burst}, but the neurons of {self.name} cannot burst. Set it to 1.")
        return self

    @property
    def is_poisson(self) -> bool:
        return self.encoding.startswith("poisson")

    @property
    def drops_at_inference(self) -> bool:
        usual = self.prediction == "mean-probabilities" or self.passes > 1
        return self.dropout > 0 and (usual if self.inference_dropout is None else self.inference_dropout)

    @property
    def spiking(self) -> bool:
        return self.name != "vgg9-ann"

    @property
    def steps(self) -> int:
        return self.timesteps if self.spiking else 1


class ModelConfig(Architecture):
    init_gain: Positive = 2.0
    init_filters: Literal["random", "structured"] = "random"
    init_scale: Annotated[float, Field(gt=0, le=100)] = 1.0
    init_shift: Annotated[float, Field(ge=-100, le=100)] = FIRST_SHIFT
    init: Text | None = None
    engine: Literal["auto", "reference"] = "auto"

    @property
    def wanted_engine(self) -> str:
        """Known without compiling anything, so that a model that is too large is refused at once."""
        return self.engine if self.spiking else "reference"

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class LossConfig(Section):
    name: Name = "sdfil"
    beta: NonNegative = 0.003
    layers: Literal["last", "all"] = "last"
    prior: Literal["gaussian", "log-uniform", "log-normal"] = "gaussian"
    prior_mean: Annotated[float, Field(ge=-1e6, le=1e6)] = 0.0
    prior_std: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    label_noise: BelowOne = 0.0
    label_shift: bool = False
    per_step: bool = False
    error: Literal["mse", "ce"] = "mse"
    bottleneck: bool = False

    @property
    def has_bottleneck(self) -> bool:
        return self.bottleneck or self.name == "sdfil"


class MethodConfig(Section):
    """Its other keys are the method's own settings, which `checking.py` checks once the plug-ins have run."""

    model_config = ConfigDict(extra="allow")

    name: Name = "fedavg"


class TrainConfig(Section):
    epochs: Count = 5
    steps: Count | None = None
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = 32
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    optimiser: Literal["sgd", "adam", "muon"] = "sgd"
    lr: Positive = 0.1
    adam_share: Annotated[float, Field(gt=0, le=100)] = 0.02
    momentum: BelowOne = 0.95
    weight_decay: NonNegative = 5e-4
    decay_norms: bool = True
    schedule: Literal["step", "cosine", "linear", "constant"] = "step"
    cosine_rounds: Count | None = None
    drop_after: tuple[Count, ...] = (40, 60, 80)
    drop_factor: Annotated[float, Field(ge=1, le=1e6)] = 5.0
    earlier_plans: tuple[tuple[Count, Count], ...] = ()
    flip: bool = False
    max_shift: Annotated[int, Field(ge=0, le=64)] = 0
    mask: BelowOne = 0.0
    jitter: BelowOne = 0.0
    proximal: NonNegative = 0.0


class NoiseConfig(Section):
    strength: NonNegative = 0.0
    scale: Literal["relative", "absolute"] = "relative"


class AggregationConfig(Section):
    rule: Name = "weighted-mean"
    lr: Positive = 1.0
    momentum: BelowOne = 0.0
    optimiser: Literal["sgd", "nesterov", "adam"] = "sgd"
    adam_step: Positive = 0.01
    adam_beta: BelowOne = 0.99
    adam_tau: Positive = 1e-3
    tolerate: Annotated[float, Field(gt=0, lt=0.5)] = 0.3
    bound: Positive | None = None


class PrivacyConfig(Section):
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    noise_by: Literal["server", "client"] = "server"
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    statistics_clip: Annotated[float, Field(ge=1e-6, le=100)] = 0.5
    statistics_share: Annotated[float, Field(ge=1e-3, le=0.999)] = 0.1

    @property
    def by_server(self) -> bool:
        return self.epsilon is not None and self.noise_by == "server"


class CompressionConfig(Section):
    name: Name | None = None
    download: Literal["float32", "float16"] = "float32"


class FaultsConfig(Section):
    dropout: BelowOne = 0.0
    attack: Literal["sign-flip", "scaled", "label-flip", "noise", "statistics"] | None = None
    attackers: Annotated[float, Field(ge=0, le=1)] = 0.0
    strength: Annotated[float, Field(gt=0, le=1e6)] = 10.0


class EvaluationConfig(Section):
    every: Annotated[int, Field(ge=0)] = 1
    settle_samples: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    personal: bool = False
    temperature: bool = False
    shift_samples: Annotated[int, Field(ge=0, le=1_000_000)] = 0


class NetworkConfig(Section):
    wait_for: Count | None = None
    quorum: Count | None = None
    deadline: Annotated[float, Field(gt=0, le=1e7)] = 600.0
    silence: Annotated[float, Field(ge=5, le=1e7)] = 20.0
    linger: Annotated[float, Field(ge=0, le=1e7)] = 60.0
    max_samples: Annotated[int, Field(ge=1, le=2**40)] | None = None


class RuntimeConfig(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    low_memory: bool = False
    precision: Literal["float32", "mixed"] = "float32"
    tensorboard: bool = False


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    plugins: tuple[Text, ...] = ()
    data: DataConfig = DataConfig()
    partition: PartitionConfig = PartitionConfig()
    federation: FederationConfig = FederationConfig()
    fleet: FleetConfig = FleetConfig()
    model: ModelConfig = ModelConfig()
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

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        if (self.network.quorum or 0) > self.federation.per_round:
            raise ValueError(
                f"network.quorum is {self.network.quorum}, but federation.per_round is {self.federation.per_round}. "
                "Lower the first or raise the second."
            )
        return self
