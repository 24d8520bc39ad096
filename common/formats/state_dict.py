"""PyTorch's state dicts, as files and as a notebook holds them."""

import functools
import os
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from fedspike.common.errors import InputError
from fedspike.common.formats.model_file import SavedModel, write_model
from fedspike.common.snn.network import Network
from fedspike.common.snn.state import state_of
from fedspike.common.tensors import Arrays

WRAPPERS = "state_dict", "model_state_dict", "model", "net"
WRAPPED = "module."  # how DataParallel's names begin, and those of a user's torch module here
PASSING = "fedspike-init-"  # how the name of a folder begins that ends with its process


def is_state_dict(path: str) -> bool:
    """A fedspike model may have been given such a name too. Its JSON begins after eight bytes."""
    with suppress(OSError), open(path, "rb") as file:
        return path.lower().endswith((".pt", ".pth")) and file.read(9)[8:] != b"{"
    return False


def read_state_dict(path: Path) -> Arrays:
    """In float32."""
    if not os.path.isfile(path):
        raise InputError(f"There is no file at {path}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch.load raises a different type for nearly every way in which a file can be wrong
        raise InputError(
            f"{path} is not a PyTorch file of tensors alone, and nothing else is loaded, since it could run code. "
            "Save the model with torch.save(model.state_dict(), path)."
        ) from None
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict.")
    content = next((content[key] for key in WRAPPERS if isinstance(content.get(key), Mapping)), content)
    arrays = {name: own.detach().float().numpy() for name, own in content.items() if torch.is_tensor(own)}
    return {str(name).removeprefix(WRAPPED): array for name, array in arrays.items()}


def passing_file(given: object) -> Path:
    """A file that holds this state dict or module until the process ends. A run copies it into its folder."""
    folder = Path(tempfile.mkdtemp(prefix=PASSING, dir=_scratch().name))
    if isinstance(given, Network):  # with its class names and its scaling
        write_model(path := folder / "init.safetensors", SavedModel(given.spec, state_of(given)))
        return path
    tensors = given.state_dict() if isinstance(given, torch.nn.Module) else given
    try:
        torch.save({name: torch.as_tensor(own) for name, own in tensors.items()}, path := folder / "init.pt")  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise InputError("model.init must be a path, a torch module, or a state dict of tensors or arrays.") from None
    return path


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()
