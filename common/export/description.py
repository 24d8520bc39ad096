"""What an exported file says about itself, so that another program can prepare its input and name its answer."""

import json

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
    # A signal's mean and deviation are not here, because the graph takes them out itself.
    preprocessing = {"kind": spec.kind, "shape": spec.image_shape} | spec.kind.preprocessing(spec)
    parts = {"classes": spec.classes, "preprocessing": preprocessing, "model": model}
    return {key: json.dumps(value) for key, value in parts.items()}
