"""Small models whose neurons fire, as files, and ONNX Runtime to run what they are exported to."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_spec

from fedspike.common.export.checking import made_up
from fedspike.common.formats.model_file import SavedModel, write_model
from fedspike.common.snn.layers.norms import BNTT
from fedspike.common.snn.models.from_spec import make_network
from fedspike.common.snn.spec import ModelSpec, Signal
from fedspike.common.snn.state import state_of

onnxruntime = pytest.importorskip("onnxruntime")

IMAGE = (2, 9, 7), None
SERIES = (40, 3), Signal(kind="series", columns=("x", "y", "z"), mean=(9.0, 0.0, -300.0), std=(0.1, 1.0, 50.0))
AUDIO = (20, 12), Signal(kind="audio", sample_rate=8000, seconds=0.5, mean=(-60.0,) * 12, std=(15.0,) * 12)
EVENTS = (5, 2, 8, 8), Signal(kind="events", sensor=(16, 16))


def saved(kind=IMAGE, extra=None, **architecture):
    """Writes model.safetensors. Its norms have seen data, and differ from step to step."""
    shape, signal = kind
    usual = {"encoding": "direct", "shift": True, "timesteps": shape[0] if signal else 2}
    plain = make_spec(seed=7, **usual | architecture)
    spec = ModelSpec(**dict(plain) | {"image_shape": shape, "signal": signal} | (extra or {}))
    network, rng = make_network(spec, "reference"), torch.Generator().manual_seed(0)
    network.initialise(6 if "plif" in spec.architecture.name else 2, rng)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for name, weight in network.named_parameters():
            if name.endswith("feedback"):
                weight.normal_(0, 0.1)
            elif name.startswith("bn") and name.endswith("weight") and "plif" in spec.architecture.name:
                weight.fill_(3)
        for norm in (module for module in network.modules() if isinstance(module, BNTT)):
            norm.weight.uniform_(0.7, 1.3)
        for turn in range(max(2, 24 // spec.architecture.steps) if signal else 12):
            network(made_up(spec, 8, seed=100 + turn))
    write_model(path := Path("model.safetensors"), SavedModel(spec, state_of(network)))
    return path


def opened(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options)


def metadata_of(file):
    return {key: json.loads(value) for key, value in opened(file).get_modelmeta().custom_metadata_map.items()}


def samples_for(model, count=20):
    return made_up(model.spec, count, seed=5)


def assert_alike(found, model, x):
    """All but a sample or two, in which rounding may flip a spike. The answers must depend on the input."""
    with torch.no_grad():
        expected = model(x).numpy()
    assert found.shape == expected.shape
    assert np.median(np.abs(expected - expected[0]).max(1)) > 2e-3
    assert (np.abs(found - expected).max(1) < 1e-4).mean() >= 0.9
