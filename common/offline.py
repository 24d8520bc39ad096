"""The switches that stop Flower, Ray and ONNX Runtime from calling outside hosts."""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would pack up the working folder and install it again
}


def stay_offline() -> None:
    """The libraries read these as they are imported, so each package that imports them calls this first."""
    os.environ.update(SWITCHES)
    # Flower drops an upload after 180 s without a whole piece. Its pieces of 5 MB are too large for a slow link.
    os.environ.setdefault("FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE", str(2**20))
