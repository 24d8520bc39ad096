"""torch's meta device stands in for a GPU: it holds no values to read, and mixes with no tensor of the CPU's."""

import pytest
import torch
from helpers import make_spec

import fedspike
from fedspike.client.training.replay import is_replayable
from fedspike.common import plugins
from fedspike.common.losses.learner import Learner
from fedspike.server.schedule.tasks import make_task


@pytest.mark.parametrize(
    "settings",
    [
        *({"name": name} for name in plugins.BUILT_IN["model"] if name != "plif-cifar"),
        {"name": "vgg6-bntt", "norm": "shared", "encoding": "retina", "dropout": 0.2, "dropout_before": "all"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_step_stays_on_its_device_and_is_not_replayed_if_it_reads_a_value(settings):
    config, spec = fedspike.load_config("quickstart"), make_spec(timesteps=2, **settings)
    learner = Learner(spec, config.loss, "reference").to("meta")
    given = torch.zeros(2, *spec.image_shape, device="meta"), torch.zeros(2, dtype=torch.int64, device="meta"), None
    if settings["name"] == "plif-mnist":
        with pytest.raises(RuntimeError, match="cannot be called on meta"):
            learner(*given)
        assert not is_replayable(make_task(config, spec, 1))
    else:
        learner(*given).total.backward()
        assert all(weight.grad.is_meta for weight in learner.trained().values())
