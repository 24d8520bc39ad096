"""Scoring the global model on the devices' held-out data, for a server that has no test set."""

import numpy as np
from flwr.app import Message

from fedspike.common.errors import RunError
from fedspike.common.events import Note
from fedspike.common.scoring.calibration import BINS
from fedspike.common.scoring.metrics import scores
from fedspike.common.wire.download import narrowed
from fedspike.common.wire.protocol import MODEL
from fedspike.common.wire.requests import Evaluate
from fedspike.server.fleet.devices import DeviceFleet
from fedspike.server.fleet.messaging import asking, cause, to_wire
from fedspike.server.round import OpenRun
from fedspike.server.run.memories import memories_of
from fedspike.server.scoring.evaluator import Evaluator
from fedspike.server.state import ServerState


class DeviceEvaluator(Evaluator):
    def __init__(self, run: OpenRun, fleet: DeviceFleet) -> None:
        super().__init__(run.evaluator.test, None)
        self.fleet, self._folder = fleet, run.folder.path

    def score(self, state: ServerState, last: bool) -> dict[str, float]:
        """Over the devices that are online. Only the last round insists on an answer."""
        fleet, terms = self.fleet, self.fleet.terms()
        model = {MODEL: to_wire(narrowed(state.model, "float32" if last else state.config.compression.download))}
        request, memories = Evaluate(spec=state.spec, method=state.config.method), memories_of(state, self._folder)
        for _ in range(terms.attempts if last else 1):
            if last:
                fleet.available(fleet.membership.grid, state.round)
            members = {member.presence.node: member for member in fleet.membership.with_status("online").values()}
            results = []
            asked = [asking(n, request, terms.told, memories.parcel(own.client), model) for n, own in members.items()]
            for reply in fleet.exchange(fleet.membership.grid, asked):
                if isinstance(result := _read(reply), str):
                    name = members[reply.metadata.src_node_id].name
                    fleet.observe(Note(f"Round {state.round}: no score from {name}: {result}."))
                else:
                    results.append(result)
            if results:
                weights = [min(count, fleet.terms().max_samples) for count, _ in results]
                return scores(np.average([means for _, means in results], axis=0, weights=weights))
        if last:
            raise RunError("No device could score the final model.")
        return {}


def _read(reply: Message) -> tuple[int, np.ndarray] | str:
    """A device's sample count and means, or why they cannot be used."""
    if reply.has_error():
        return cause(reply.error.reason or "")
    metrics = dict(reply.content.metric_records.get("metrics", {}))
    count, means = metrics.get("num-examples"), np.asarray(metrics.get("means", []), np.float64)
    if not isinstance(count, int) or count < 1 or means.shape != (3 + BINS,):
        return "its reply is not a score"
    accuracy, nll, brier, *gaps = means
    if not (0 <= accuracy <= 1 and 0 <= nll < 1e30 and 0 <= brier <= 1 and sum(map(abs, gaps)) <= 1.001):
        return "its scores are out of range"
    return count, means
