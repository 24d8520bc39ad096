"""Each round's numbers as TensorBoard scalars, in the run folder."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

from fedspike.common.errors import InputError


def check_installed() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("runtime.tensorboard is on, but TensorBoard is not installed: pip install tensorboard")


def log_round(folder: Path, record: dict[str, Any]) -> None:
    writer = _writer(folder)
    when = None if "seconds" in record else 0  # the clock would give a withheld duration away
    rates = {f"spike_rate/{layer}": rate for layer, rate in record.get("spike_rates", {}).items()}
    for name, value in (record | rates).items():
        if isinstance(value, int | float) and name != "round":
            writer.add_scalar(name, value, record["round"], when)
    writer.flush()


@functools.lru_cache(maxsize=1)
def _writer(folder: Path) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(folder / "tensorboard")
