"""Checks of a device before it joins. torch is first tried in a child process, since it may crash one."""

import json
import math
import os
import signal
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, NamedTuple

import httpx
import psutil

from fedspike.client.flower.connection import CALL_SECONDS, Connection, LinkError
from fedspike.client.flower.proxy import http_client
from fedspike.common import machine
from fedspike.common.config.loading import to_yaml, with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.catalogue import CATALOGUE
from fedspike.common.data.damage import Damage
from fedspike.common.errors import InputError, some
from fedspike.common.formats.authority import first_in
from fedspike.common.formats.credentials import days_left, expiry_notice, read_bundle
from fedspike.common.wire import protocol

if TYPE_CHECKING:  # it imports torch
    from fedspike.common.data.dataset import Samples

TORCH_TEST = "from fedspike.client.torch_build import main; main()"
AHEAD_SECONDS, BEHIND_SECONDS = 5, 305  # what Flower's node authentication allows


class Finding(NamedTuple):
    check: str
    good: bool
    text: str


def examine(config: Config, bundle: Path | None, server: str | None, data: str | None) -> Iterator[Finding]:
    torch = _torch()
    yield torch
    if bundle:
        yield from _server(bundle, server)
    if not torch.good:
        return
    samples = None
    if data:
        finding, samples = _data(data, config)
        yield finding
    yield from _training(config, samples, data)


def _child(*arguments: str) -> tuple[str | None, str]:
    """Its output, or None and why it failed."""
    done = subprocess.run([sys.executable, "-P", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode == -signal.SIGILL:
        return None, (
            "died with an illegal instruction: this build does not run on this processor. "
            "Install another version of torch (2.4.0 and 2.10.0 are known to do this on a Raspberry Pi 4)."
        )
    if done.returncode < 0:
        return None, f"was killed by {signal.Signals(-done.returncode).name}. Is there enough memory?"
    if done.returncode:
        return None, f"failed: {(done.stderr.strip().splitlines() or ['no message'])[-1]}"
    return done.stdout.strip(), ""


def _torch() -> Finding:
    output, why = _child("-c", TORCH_TEST)
    if not output:
        return Finding("torch", False, why)
    build = json.loads(output.splitlines()[-1])
    text = f"{build['version']} computes a convolution and its gradient"
    if build["unused"] is None:
        return Finding("torch", True, text)
    waste = (
        f"{text}. Warning: it is a CUDA build, and finds no GPU here. That wastes {build['unused'] / 1e9:.1f} GB of "
        f"disk, and about half of the {build['resident'] / 2**20:,.0f} MiB of memory that it takes. Unless a GPU's "
        "driver is missing, install fedspike in a new environment, after: pip install torch torchvision "
        "--index-url https://download.pytorch.org/whl/cpu"
    )
    return Finding("torch", True, waste)


def _server(path: Path, server: str | None) -> Iterator[Finding]:
    try:
        bundle = read_bundle(path)
        address = bundle.address(server)
        connection = Connection(bundle, address)
    except InputError as unusable:
        yield Finding("bundle", False, str(unusable))
        return
    exposed = os.stat(path.expanduser()).st_mode & 0o077
    text = f"other users can read its key: chmod 600 {path}" if exposed else bundle.name
    yield Finding("bundle", not exposed, text)
    end = first_in(bundle.ca).not_valid_after_utc.timestamp()
    if notice := expiry_notice(end):
        way = "run `fedspike provision --rotate-authority` on the server, and join it"
        lasts = days_left(end) > 0
        yield Finding(
            "authority",
            lasts,
            f"Warning: it {notice}. Before then, {way}" if lasts else f"it {notice}: get a new bundle",
        )
    try:
        connection.heartbeat()  # without joining, so a running device is not disturbed
        error = LinkError("other", f"What answers at {address} is not a fedspike server.")
    except LinkError as refusal:
        error = refusal
    if error.kind in ("unreachable", "other"):
        yield Finding("server", False, str(error))
        return
    yield Finding("server", True, f"{address} answers")
    url = f"https://{address}/"
    clock_refused = error.kind == protocol.BAD_CLOCK
    try:
        with http_client(bundle, address, CALL_SECONDS) as client, client.stream("GET", url) as reply:
            date = reply.headers["date"]
            peer = reply.extensions["network_stream"].get_extra_info("ssl_object")
            notice = expiry_notice(ssl.cert_time_to_seconds(peer.getpeercert()["notAfter"]))
    except (httpx.HTTPError, KeyError):
        yield Finding("clock" if clock_refused else "certificate", False, str(error))
        return
    warning = f". Warning: it {notice}. Renew it on the server with `fedspike provision --renew`" if notice else ""
    yield Finding("certificate", True, f"valid for {address.host}, and from this bundle's authority{warning}")
    ahead = time() - parsedate_to_datetime(date).timestamp() - 1  # the header is up to two seconds old
    limits = f"it may be {AHEAD_SECONDS} s ahead or {BEHIND_SECONDS} s behind"
    text = f"{abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's; {limits}"
    yield Finding("clock", not clock_refused and -BEHIND_SECONDS < ahead < AHEAD_SECONDS + 1, text)
    if not clock_refused:
        known = error.kind == protocol.NOT_JOINED
        yield Finding("key", known, "the server knows it" if known else str(error))


def _data(path: str, config: Config) -> tuple[Finding, "Samples | None"]:
    from fedspike.common.data.kinds import kind_of
    from fedspike.common.data.request import Request
    from fedspike.common.data.sources import read_source

    own = config.data.model_copy(update={"source": path, "classes": ()})
    try:
        source = read_source(replace(Request.of(own, known=config.data.classes), damage=(damage := Damage())))
    except InputError as error:
        return Finding("data", False, str(error)), None
    if "train" not in source.parts:
        return Finding("data", False, f"{path} has no training samples (x_train, or a train folder)."), None
    train = source.parts["train"]
    classes = [source.classes[label] for label in sorted(set(train.labels.tolist()))]
    skipped = ". Warning: " + " ".join(damage.report()[:4]) if damage.found else ""
    things = kind_of(source.signal).many
    return Finding("data", True, f"{len(train):,} training {things} of {some(classes, 10)}{skipped}"), train


def _own_memory() -> int:
    """What this process will give back; nothing where the system does not say."""
    try:
        return psutil.Process().memory_full_info().uss
    except psutil.AccessDenied:
        return 0


def _training(config: Config, data: "Samples | None", path: str | None) -> Iterator[Finding]:
    """On stand-in images of the device's own shape, since the server's data is not here."""
    shape: dict[str, object] = {}
    if data or config.data.source not in CATALOGUE:
        shape = {"data.source": "cifar10", "data.classes": []}
    if data and data.values.dtype != "uint8":  # a signal has no stand-in
        shape = {"data.source": path, "data.classes": []}
    elif data:
        _, channels, height, width = data.values.shape
        shape |= {"data.channels": channels, "data.image_size": math.isqrt(height * width)}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(to_yaml(with_settings(config, shape | {"model.init": None})), encoding="utf-8")
        output, why = _child("-m", "fedspike", "bench", str(file), "--json")
    samples = len(data) if data else 1000
    if output is None:
        yield Finding("memory", False, f"a training step {why}")
        return
    step, free = json.loads(output), (machine.free_memory() + _own_memory()) / 2**20
    text = f"training takes {step['peak_mb']:,.0f} MiB, and {free:,.0f} are free"
    yield Finding("memory", step["peak_mb"] < free, text)
    seconds = step["step_seconds"] * config.train.epochs * math.ceil(samples / config.train.batch_size)
    text = f"about {seconds:,.1f} s of training for {samples:,} samples, on the {step['engine']} engine"
    yield Finding("round", seconds < config.network.deadline, f"{text}; the deadline is {config.network.deadline:g} s")
