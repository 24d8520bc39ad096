"""The rounds, in plain code. Flower's Strategy and the inline simulation both drive this."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedspike.common.config.schema import AggregationConfig, Config, NoiseConfig
from fedspike.common.errors import DivergedError, RoundError, some
from fedspike.common.events import Note, Observer, RoundFinished
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import Arrays, ModelState, mismatch
from fedspike.common.update import Reply, Task, Unreadable, Update, largest_first
from fedspike.server import report
from fedspike.server.checks import MAX_SAMPLES, METRICS, fault
from fedspike.server.evaluation import Evaluator
from fedspike.server.optimiser import step
from fedspike.server.own_rule import OwnRule
from fedspike.server.run_folder import RunFolder
from fedspike.server.sampling import dropouts, sample_cohort
from fedspike.server.schedule import learning_rate
from fedspike.server.state import ServerState
from fedspike.server.weighted_mean import WeightedMean

DIVERGED_AT = 1000  # times the cross-entropy of a blind guess


@dataclass(frozen=True)
class Terms:
    """What a round asks of its clients. The defaults are a simulation's, whose clients are our own."""

    quorum: int = 1
    max_samples: int = MAX_SAMPLES
    seconds: float | None = None  # the deadline
    attempts: int = 1
    hold_out: bool = False  # clients keep some data back, to evaluate on
    name: Callable[[int], str] = "client {}".format


class Server:
    def __init__(self, state: ServerState, evaluator: Evaluator, folder: RunFolder, observe: Observer) -> None:
        self.state, self.evaluator, self.folder, self.observe = state, evaluator, folder, observe
        self._absent: list[int] = []  # from the planned round

    @property
    def rounds_left(self) -> int:
        return self.state.config.federation.rounds - self.state.round

    def run(self, play_round: Callable[[], None]) -> dict[str, Any]:
        """Play the remaining rounds, and return the summary.

        `play_round` is the transport: it takes `plan()` to the clients and their replies to `absorb()`.
        """
        while self.rounds_left:
            began = time.monotonic()
            play_round()
            played = time.monotonic()
            scores = self.evaluator.after_round(self.state)
            if not all(map(math.isfinite, scores.values())):
                raise _diverged(self.state.round, "the model's predictions are not finite")
            *earlier, record = self.state.history
            now = time.monotonic()
            record = record | scores | {"seconds": round(now - began, 3), "evaluation_seconds": round(now - played, 3)}
            self.state = replace(self.state, history=(*earlier, record))
            self.folder.save_round(self.state)
            self.observe(RoundFinished(record))
        summary = self.folder.finish(self.state, self.evaluator.final(self.state))
        try:
            report.write_beside(self.folder.path)
        except Exception as error:  # the model is saved, and must not look lost
            self.observe(Note(f"The report could not be written ({error}). `fedspike report` tries again."))
        return summary

    def plan(self, available: Sequence[int] | None = None, attempt: int = 0) -> tuple[list[int], Task]:
        """The next round's cohort, and its task. The largest shards come first, so that workers finish together."""
        config, round = self.state.config, self.state.round + 1
        if config.federation.centralised:
            return [0], make_task(config, self.state.spec, round)
        cohort = sample_cohort(config, round, available, attempt)
        self._absent = dropouts(config, round, cohort, attempt) if config.faults.dropout else []
        cohort = sorted(set(cohort).difference(self._absent))
        if not self.state.served:
            cohort.sort(key=(-self.state.shard_sizes).__getitem__)
        return cohort, make_task(config, self.state.spec, round)

    def absorb(self, replies: Iterable[Reply], terms: Terms = Terms()) -> None:
        """Check the replies, aggregate those that pass, and advance the state by one round; or raise RoundError.

        Replies that come one by one must be in the cohort's order. None is kept after it has been added.
        """
        state, round = self.state, self.state.round + 1
        accepted: list[Update] = []
        dropped: dict[int, str] = {}
        settings = AggregationConfig() if state.config.federation.centralised else state.config.aggregation
        mean = WeightedMean(state.model) if settings.rule == "weighted-mean" else OwnRule(state.model, settings.rule)
        upload_bytes = 0
        for reply in sorted(replies, key=largest_first) if isinstance(replies, Sequence) else replies:
            if isinstance(reply, Unreadable):
                dropped[reply.client] = reply.reason
                continue
            upload_bytes += reply.nbytes
            if problem := fault(reply, state.model):
                dropped[reply.client] = problem
                continue
            if reply.samples > terms.max_samples:
                claim = f"{terms.name(reply.client)} claims {reply.samples:,} samples"
                self.observe(
                    Note(f"Round {round}: {claim}, and counts as {terms.max_samples:,} (network.max_samples).")
                )
            reply = replace(reply, samples=min(reply.samples, terms.max_samples))
            mean.add(reply)
            accepted.append(replace(reply, delta={}, statistics={}))
        accepted.sort(key=lambda update: update.client)
        dropped = dict(sorted(dropped.items()))
        if len(accepted) < terms.quorum - len(self._absent) or (not accepted and (dropped or not self._absent)):
            raise _too_few(round, len(accepted), dropped, terms)
        for client, problem in dropped.items():
            self.observe(Note(f"Round {round}: dropped the update of {terms.name(client)}: {problem}."))

        model, velocity = self._advanced(accepted, mean, settings) if accepted else (state.model, state.velocity)
        dropped = dict(sorted((dropped | dict.fromkeys(self._absent, "it dropped out (faults.dropout)")).items()))
        samples = sum(update.samples for update in accepted)
        record = {
            "round": round,
            "clients": [update.client for update in accepted],
            "client_samples": [update.samples for update in accepted],
            "dropped": [{"client": client, "reason": problem} for client, problem in dropped.items()],
            "samples": samples,
            "upload_bytes": upload_bytes,
            "lr": learning_rate(state.config, round),
            **{name: sum(u.samples / samples * u.metrics[name] for u in accepted) for name in METRICS if accepted},
        }
        if not state.served:
            record["train_seconds"] = float(f"{sum(update.metrics.get('seconds', 0) for update in accepted):.3f}")
        self.state = replace(state, model=model, velocity=velocity, history=(*state.history, record))

    def _advanced(
        self, accepted: list[Update], mean: WeightedMean, settings: AggregationConfig
    ) -> tuple[ModelState, Arrays]:
        state, round = self.state, self.state.round + 1
        # The median, so that one client's claim cannot stop a run.
        typical = statistics.median_low(update.metrics["cross_entropy"] for update in accepted)
        if typical > DIVERGED_AT * math.log(len(state.spec.classes)):
            raise _diverged(round, f"the clients' cross-entropy is {typical:.3g}")
        model, velocity = step(state.model, state.velocity, mean.result(), settings)
        if problem := mismatch(model.weights, state.model.weights):
            raise _diverged(round, problem)
        return model, velocity


def make_task(config: Config, spec: ModelSpec, round: int) -> Task:
    """Centralised, one client holds all the data, and trains on as many samples a round as a cohort would."""
    lr, federation = learning_rate(config, round), config.federation
    return Task(
        seed=config.seed,
        round=round,
        lr=lr,
        spec=spec,
        loss=config.loss,
        train=config.train,
        noise=NoiseConfig() if federation.centralised else config.noise,
        share=federation.per_round / federation.clients if federation.centralised else 1,
    )


def _too_few(round: int, accepted: int, dropped: dict[int, str], terms: Terms) -> RoundError:
    reasons = some((f"{terms.name(client)}: {problem}" for client, problem in dropped.items()), 3)
    if not accepted and dropped and all("NaN" in problem for problem in dropped.values()):
        return _diverged(round, f"no update is finite ({reasons})")
    usable = (
        f"{accepted} of the {terms.quorum} usable updates that network.quorum asks for"
        if accepted
        else "no usable update"
    )
    return RoundError(f"Round {round} has {usable} ({reasons or 'no client answered'}).")


def _diverged(round: int, sign: str) -> DivergedError:
    return DivergedError(
        f"Training diverged in round {round}: {sign}. "
        "Start a new run with a lower train.lr, aggregation.lr or noise.strength."
    )
