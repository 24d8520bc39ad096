"""What the final model does over its time steps, for the summary: an early exit's gain, and one sample's spikes."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.errors import InputError
from fedspike.common.scoring.early_exit import exit_curve, so_far
from fedspike.common.scoring.metrics import batches_of
from fedspike.common.snn.network import Network, device_of
from fedspike.common.snn.running.recording import record
from fedspike.common.snn.running.streaming import check_steppable

SAMPLES, NEURONS = 1000, 32


@torch.no_grad()
def over_time_steps(network: Network, test: Samples, energy: dict[str, Any] | None, show: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with suppress(InputError):
        if network.timesteps > 1 and network.spec.architecture.prediction != "last-step":
            found["early_exit"] = _exits(check_steppable(network), test.spread(SAMPLES), energy)
    with suppress(InputError):
        if show:
            found["raster"] = _raster(network, test[:1])
    return found


def _exits(network: Network, samples: Samples, energy: dict[str, Any] | None) -> dict[str, Any]:
    logits = torch.cat([so_far(network, network.opinions_on(x)).cpu() for x in batches_of(network, samples)], 1)
    is_constant = not network.spec.signal and not network.spec.architecture.is_poisson
    first = energy["layers"][0] if energy and is_constant else {}
    once = first["microjoules"] if first.get("counted_by") == "record" else 0
    return {"samples": len(samples), "curve": exit_curve(network, logits, samples.labels, energy, once)}


def _raster(network: Network, sample: Samples) -> dict[str, Any]:
    """For some evenly spaced neurons of each layer, the steps as a row of 0 and 1."""
    layers = {}
    for name, activity in record(network, normalise(sample.values).to(device_of(network))).items():
        spikes = activity.spikes[:, 0].flatten(1).T.sign().int().cpu().numpy()
        chosen = np.unique(np.linspace(0, len(spikes) - 1, NEURONS + 2)[1:-1].astype(int))
        layers[name] = " ".join("".join(map(str, row)) for row in spikes[chosen])
    return {"class": network.classes[sample.labels[0]], "layers": layers}
