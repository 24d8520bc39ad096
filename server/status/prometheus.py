"""A server's status as Prometheus metrics. They tell no more than `fedspike status` does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedspike.common.errors import InputError, needed
from fedspike.common.formats.credentials import Address
from fedspike.server.status.overview import last_value, seconds_left
from fedspike.server.status.snapshot import Snapshot

if TYPE_CHECKING:
    from prometheus_client import Metric

DEFAULT_PORT = 9464
OF_A_DEVICE = {
    "last_contact": ("last_contact_timestamp_seconds", "When the device last sent anything."),
    "pace": ("pace_seconds", "The time that the device takes for one sample."),
    "round_seconds": ("round_seconds", "The time that the device takes for a round."),
    "samples": ("samples", "The samples that the device trains on."),
    "problem_at": ("last_problem_timestamp_seconds", "When the device last had a problem."),
}

Reading = tuple[Sequence[dict[str, Any]], int, Snapshot]  # the history, the planned rounds, and the devices


class Exporter:
    """Has nothing to tell until `read` is set."""

    read: Callable[[], Reading] | None = None

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily as Gauge

        if not self.read:
            return
        history, rounds, snapshot = self.read()
        for name, text, value in (
            ("round", "Finished rounds.", len(history)),
            ("rounds", "Planned rounds.", rounds),
            ("seconds_left", "The expected time until the last round ends.", seconds_left(history, rounds)),
            ("round_seconds", "The time that the last round took.", last_value(history[-1:], "seconds")),
            ("accuracy", "The latest test accuracy, from 0 to 1.", last_value(history, "accuracy")),
            ("loss", "The last round's training loss.", last_value(history[-1:], "loss")),
            ("epsilon", "The privacy budget spent.", last_value(history[-1:], "epsilon")),
            ("waiting_for_devices", "How many must be online for the run to go on, or 0.", snapshot.waiting_for),
            ("certificate_warnings", "Certificates that end within a month or are unusable.", len(snapshot.warnings)),
        ):
            if value is not None:
                yield Gauge(f"fedspike_{name}", text, value)
        states = Gauge("fedspike_device_state", "1 for the state that the device is in.", labels=["device", "state"])
        versions = Gauge("fedspike_device_info", "1, with the device's release.", labels=["device", "version"])
        for device in snapshot.devices:
            states.add_metric([device.name, device.state], 1)
            versions.add_metric([device.name, device.version or ""], 1)
        yield from (states, versions)
        for field, (name, text) in OF_A_DEVICE.items():
            gauge = Gauge(f"fedspike_device_{name}", text, labels=["device"])
            for device in snapshot.devices:
                if (value := getattr(device, field)) is not None:
                    gauge.add_metric([device.name], value)
            yield gauge


def metrics_address(text: str) -> Address:
    """A port alone is on loopback."""
    if text.isdecimal() and not 0 < int(text) < 65536:
        raise InputError(f"--metrics is '{text}', but a port is from 1 to 65535.")
    return Address("127.0.0.1", int(text)) if text.isdecimal() else Address.parse(text, DEFAULT_PORT, "--metrics")


@contextmanager
def exporting(address: Address) -> Iterator[Exporter]:
    prometheus_client = needed("prometheus_client", "metrics")
    exporter, registry = Exporter(), prometheus_client.CollectorRegistry()
    registry.register(exporter)
    try:
        web, _ = prometheus_client.start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InputError(f"Cannot serve metrics on {address}: {error.strerror}. Choose another --metrics.") from None
    try:
        yield exporter
    finally:
        web.shutdown()
        web.server_close()
