"""What an exported file says about itself, so that another program can prepare its input and name its answer."""

import json
from typing import Any

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.request import Request
from fedspike.common.data.signals import audio
from fedspike.common.formats.model_file import SCALING
from fedspike.common.snn.spec import ModelSpec

VERSION = 1


def metadata(spec: ModelSpec, stream: bool) -> dict[str, str]:
    """Each value is JSON."""
    model = {
        "version": VERSION,
        "stream": stream,
        "timesteps": spec.architecture.steps,
        "temperature": spec.temperature,
        "architecture": spec.architecture.model_dump(),
    }
    parts = {"classes": spec.classes, "preprocessing": _preprocessing(spec), "model": model}
    return {key: json.dumps(value) for key, value in parts.items()}


def _preprocessing(spec: ModelSpec) -> dict[str, Any]:
    """A signal's mean and deviation are not here, because the graph takes them out itself."""
    settings: dict[str, Any] = {"kind": spec.kind, "shape": spec.image_shape}
    if not (signal := spec.signal):
        return settings | SCALING | {"resize": "bilinear"} | spec.pixels.model_dump()
    if signal.kind == "series":
        return settings | {"columns": signal.columns, "rate": signal.rate}
    if signal.kind == "events":
        return settings | {"sensor": signal.sensor}
    settings |= {"sample_rate": signal.sample_rate, "seconds": signal.seconds}
    if not signal.sample_rate:  # it was trained on ready frames
        return settings
    reader = audio.Audio([], Request.for_model(DataConfig(), spec))
    sizes = {"hop": reader.hop, "window": len(reader.window), "fft_size": reader.size}
    return settings | sizes | {"lowest_hertz": audio.LOWEST_HERTZ, "floor": audio.FLOOR}
