"""Which settings a resume may change."""

from collections.abc import Iterable
from pathlib import Path

from fedspike.common.config.checking import flatten
from fedspike.common.config.loading import load_config, read_overrides, with_settings
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.events import Note, Observer

# None of these changes what the finished rounds meant. Moved data is checked against its fingerprint.
SAFE_KEYS = (
    "federation.rounds",
    "evaluation.every",
    "data.source",
    "data.root",
    "data.download",
    "model.engine",
    "runtime.device",
    "runtime.threads",
)
PLANS = "train.earlier_plans"


def resumed_config(stored: Config, played: int, file: Path, overrides: Iterable[str], observe: Observer) -> Config:
    """`stored` is the checkpoint's config. An edit to the run's config.yaml counts as an override."""
    before = flatten(stored)
    edited = flatten(load_config(file)) | {PLANS: before[PLANS]} if file.exists() else {}
    given = read_overrides(overrides)
    config = with_settings(stored, edited | given)
    for key, value in flatten(config).items():
        if value != before[key] and key not in SAFE_KEYS:
            where = "" if key in given else f" in {file}"
            raise InputError(
                f"{key} cannot change on resume (it was {before[key]}, and is now {value}{where}). These can: "
                f"{', '.join(SAFE_KEYS)}. For any other change, start a new run with model.init={file.parent}."
            )
    old, new = stored.federation.rounds, config.federation.rounds
    if new < played:
        raise InputError(f"federation.rounds is {new}, but this run has finished {played} rounds already.")
    if new != old and played and config.train.schedule == "cosine":
        observe(Note(f"From round {played + 1} on, the learning rate follows the cosine of a {new}-round run."))
        config = with_settings(config, {PLANS: [*before[PLANS], [played, old]]})
    return config
