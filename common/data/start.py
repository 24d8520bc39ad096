"""What a run takes from its data: the model's input, and the number of clients."""

from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset
from fedspike.common.data.partition import validation_sides
from fedspike.common.data.signals.scaling import scaled
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import ModelSpec, architecture_of

PRESET_OF = {"audio": "keywords", "series": "sensors", "events": "events"}


def spec_of(config: Config, data: Dataset) -> ModelSpec:
    """A signal's time is the network's time."""
    architecture = architecture_of(config, data.sample_shape[0] if data.signal else None)
    if data.signal:
        _check_suits(config, data)
        if architecture.passes > 1 and not architecture.drops_at_inference:
            raise InputError("A signal is not coded at random, so model.passes needs model.dropout above 0.")
    return ModelSpec(
        architecture=architecture,
        image_shape=data.sample_shape,
        classes=data.classes,
        neuron=config.neuron,
        surrogate=config.surrogate,
        seed=config.seed,
        pixels=config.data.rules,
        signal=scaled(data, config),
    )


def following_owners(config: Config, data: Dataset) -> Config:
    """With partition.follow_owners, one client for each owner who has something to train on, in plain settings."""
    if not config.partition.follow_owners or not data.train.owner_names:  # a real server has no training data
        return config
    count = len(data.train.rows[validation_sides(data.train, config).kept].owner_names)
    sizes = {"federation.clients": count, "federation.per_round": min(count, config.federation.per_round)}
    return with_settings(config, sizes | {"partition.scheme": "owner", "partition.follow_owners": False})


def _check_suits(config: Config, data: Dataset) -> None:
    assert data.signal is not None
    holds = f"{config.data.source or 'The data'} is {data.signal.kind}"
    if config.evaluation.shift_samples:
        raise InputError(f"{holds}, and the corruptions are those of images. Set evaluation.shift_samples=0.")
