"""The only Flower app bundle that a node accepts: no code, just the name of the installed ClientApp."""

import io
import tomllib
import zipfile
import zlib

NAME, PUBLISHER, VERSION = "fedspike-shim", "fedspike", "1.0.0"
PYPROJECT = f"""
[project]
name = "{NAME}"
version = "{VERSION}"

[tool.flwr.app]
publisher = "{PUBLISHER}"

[tool.flwr.app.components]
serverapp = "fedspike.server.app:server_app"
clientapp = "fedspike.client.device:app"
"""
FILES = [".info/CONTENT", "pyproject.toml"]  # Flower adds the first, a list of hashes
MAX_BYTES = 8192


def objection(bundle: bytes) -> str | None:
    """Why these bytes are not the shim, or None. Nothing is unpacked to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            names = sorted(archive.namelist())
            if names != FILES:
                return f"it holds other files than the shim: {str([n for n in names if n not in FILES] or names)[:200]}"
            with archive.open("pyproject.toml") as file:
                text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES or tomllib.loads(text.decode()) != tomllib.loads(PYPROJECT):
            return "its pyproject.toml is not the shim's: it names another ClientApp, dependencies or settings"
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError):
        return "it is not a readable Flower bundle"
    return None
