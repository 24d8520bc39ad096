"""The rounds, in plain code. Flower's Strategy and the inline simulation both drive this."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedspike.common import plugins
from fedspike.common.config.combinations import least_updates
from fedspike.common.config.schema import AggregationConfig
from fedspike.common.errors import DivergedError, RoundError, some
from fedspike.common.events import Note, Observer, RoundFinished
from fedspike.common.rules.own import OwnRule
from fedspike.common.rules.robust import RobustRule
from fedspike.common.rules.weighted_mean import WeightedMean
from fedspike.common.stages.privacy import moved
from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.wire.update import Reply, Task, Unreadable, Update, largest_first
from fedspike.server import report
from fedspike.server.aggregation.checks import MAX_SAMPLES, METRICS, opened, spike_rates
from fedspike.server.aggregation.optimiser import step
from fedspike.server.aggregation.settling import Ask, settled
from fedspike.server.regimes import private
from fedspike.server.run.folder import RunFolder
from fedspike.server.run.health import Health
from fedspike.server.schedule.learning_rate import learning_rate
from fedspike.server.schedule.sampling import dropouts, poisson_cohort, sample_cohort
from fedspike.server.schedule.tasks import attack_of, make_task
from fedspike.server.scoring.evaluator import Evaluator
from fedspike.server.state import ServerState

DIVERGED_AT = 1000  # times the cross-entropy of a blind guess

Rule = WeightedMean | RobustRule | private.NoisySum


class BudgetSpentError(Exception):
    """Ends a private run early, with the model that it has."""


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
        self._terms, self._health = Terms(), Health(state.config, state.history)

    @property
    def rounds_left(self) -> int:
        return self.state.config.federation.rounds - self.state.round

    def run(self, play_round: Callable[[], None], ask: Ask) -> dict[str, Any]:
        """Play the remaining rounds, and return the summary.

        `play_round` is the transport: it takes `plan()` to the clients and their replies to `absorb()`. `ask` carries
        the surveys that settle the running statistics after the last round.
        """
        self.state = replace(self.state, spec=self.state.spec.model_copy(update={"temperature": 1.0}))
        try:
            while self.rounds_left:
                self._play(play_round, ask)
        except BudgetSpentError as error:
            self.observe(Note(str(error)))
        self.state, scores = self.evaluator.final(self.state)
        summary = self.folder.finish(self.state, scores)
        try:
            report.write_beside(self.folder.path)
        except Exception as error:  # the model is saved, and must not look lost
            self.observe(Note(f"The report could not be written ({error}). `fedspike report` tries again."))
        return summary

    def _play(self, play_round: Callable[[], None], ask: Ask) -> None:
        began = time.monotonic()
        play_round()
        if not self.rounds_left:
            self.state = settled(self.state, ask, self.observe, self._terms.max_samples)
        played = time.monotonic()
        scores = self.evaluator.after_round(self.state)
        if not all(map(math.isfinite, scores.values())):
            raise _diverged(self.state.round, "the model's predictions are not finite")
        *earlier, record = self.state.history
        now = time.monotonic()
        record = record | scores | {"seconds": round(now - began, 3), "evaluation_seconds": round(now - played, 3)}
        self.state = replace(self.state, history=(*earlier, private.withheld(record, self.state)))
        self.folder.save_round(self.state)
        self.observe(RoundFinished(record))
        for warning in self._health.check(record):
            self.observe(Note(warning))

    def plan(self, available: Sequence[int] | None = None, attempt: int = 0) -> tuple[list[int], Task]:
        """The next round's cohort, and its task. The largest shards come first, so that workers finish together."""
        config, round = self.state.config, self.state.round + 1
        if config.federation.centralised:
            return [0], make_task(config, self.state.spec, round)
        mechanism = None
        if self.state.spending:
            self._charge()
            mechanism = private.mechanism(self.state)
        if config.privacy.by_server:
            cohort = poisson_cohort(config, round, available, secret=self.state.served)
        else:
            cohort = sample_cohort(config, round, available, attempt)
        self._absent = dropouts(config, round, cohort, attempt) if config.faults.dropout else []
        cohort = sorted(set(cohort).difference(self._absent))
        if not self.state.served and not self.state.spending:  # private updates weigh alike, and are summed by id
            cohort.sort(key=(-self.state.shard_sizes).__getitem__)
        return cohort, make_task(config, self.state.spec, round, mechanism)

    def _charge(self) -> None:
        """A round is counted on the disk before any client hears of it, so one that is played again counts again."""
        if (state := private.charged(self.state)) is None:
            raise BudgetSpentError(
                f"Stopping after round {self.state.round}: one more would exceed privacy.epsilon, since rounds that "
                "were begun twice count twice."
            )
        self.folder.save_checkpoint(state)
        self.state = state

    def absorb(self, replies: Iterable[Reply], terms: Terms = Terms()) -> None:
        """Check the replies, aggregate those that pass, and advance the state by one round; or raise RoundError.

        Replies that come one by one must be in the cohort's order. None is kept after it has been added.
        """
        state, config, round = self.state, self.state.config, self.state.round + 1
        settings = AggregationConfig() if config.federation.centralised else config.aggregation
        rule, self._terms = _rule(state, settings), terms
        accepted, dropped, upload_bytes = self._gathered(replies, rule, terms)
        anyway = config.privacy.by_server  # whether a round counts must not depend on who answered
        nobody = not accepted and (dropped or not self._absent)
        if (len(accepted) < terms.quorum - len(self._absent) or nobody) and not anyway:
            raise _too_few(round, len(accepted), dropped, terms)
        for client, problem in dropped.items():
            self.observe(Note(f"Round {round}: dropped the update of {terms.name(client)}: {problem}."))

        if anyway or len(accepted) >= (1 if config.federation.centralised else least_updates(config)):
            state = self._advanced(accepted, rule, settings)
        elif accepted:
            self.observe(Note(f"Round {round}: too few updates for {settings.rule}, so the model stays as it is."))
        dropped = dict(sorted((dropped | dict.fromkeys(self._absent, "it dropped out (faults.dropout)")).items()))
        record = _record(state, accepted, dropped) | {"upload_bytes": upload_bytes}
        if isinstance(rule, RobustRule):
            record["kept"] = [float(f"{share:.3g}") for share in rule.kept or [0] * len(accepted)]
        self.state = replace(state, history=(*state.history, private.withheld(record, state)))

    def _gathered(self, replies: Iterable[Reply], rule: Rule, terms: Terms) -> tuple[list[Update], dict[int, str], int]:
        """The updates that went into the rule, less their tensors; why others did not; and the bytes of all."""
        state, upload_bytes = self.state, 0
        accepted: list[Update] = []
        dropped: dict[int, str] = {}
        for reply in sorted(replies, key=largest_first) if isinstance(replies, Sequence) else replies:
            if isinstance(reply, Unreadable):
                dropped[reply.client] = reply.reason
                continue
            upload_bytes += reply.nbytes
            update = opened(reply, state.model, state.config.compression.name, private=bool(state.spending))
            if isinstance(update, str):
                dropped[reply.client] = update
                continue
            if update.samples > terms.max_samples:
                claim = f"Round {state.round + 1}: {terms.name(update.client)} claims {update.samples:,} samples"
                self.observe(Note(f"{claim}, and counts as {terms.max_samples:,} (network.max_samples)."))
            update = replace(update, samples=min(update.samples, terms.max_samples))
            rule.add(update)
            accepted.append(replace(update, delta={}, statistics={}))
        return sorted(accepted, key=lambda update: update.client), dict(sorted(dropped.items())), upload_bytes

    def _advanced(self, accepted: list[Update], rule: Rule, settings: AggregationConfig) -> ServerState:
        state, round = self.state, self.state.round + 1
        if not state.spending:
            # The median, so that one client's claim cannot stop a run.
            typical = statistics.median_low(update.metrics["cross_entropy"] for update in accepted)
            if typical > DIVERGED_AT * math.log(len(state.spec.classes)):
                raise _diverged(round, f"the clients' cross-entropy is {typical:.3g}")
        mean = rule.result()
        if state.spending:
            mean = ModelState(mean.weights, moved(state.model.statistics, mean.statistics))
        model, velocity = step(state.model, state.velocity, mean, settings)
        if problem := mismatch(model.weights, state.model.weights):
            raise _diverged(round, problem)
        return replace(state, model=model, velocity=velocity)


def _rule(state: ServerState, settings: AggregationConfig) -> Rule:
    if state.config.privacy.by_server:
        return private.NoisySum(state)
    if plugins.find("rule", settings.rule):
        return OwnRule(state.model, settings.rule)
    if settings.rule == "weighted-mean":
        return WeightedMean(state.model)
    return RobustRule(settings, None if state.spending else state.model.statistics)


def _record(state: ServerState, accepted: list[Update], dropped: dict[int, str]) -> dict[str, Any]:
    samples, clients = sum(update.samples for update in accepted), [update.client for update in accepted]
    record: dict[str, Any] = {
        "round": state.round + 1,
        "clients": clients,
        "client_samples": [update.samples for update in accepted],
        "dropped": [{"client": client, "reason": problem} for client, problem in dropped.items()],
        "samples": samples,
        "lr": learning_rate(state.config, state.round + 1),
    }
    if state.spending:
        record["epsilon"] = private.spent(state)
    elif accepted:
        record |= {name: sum(u.samples / samples * u.metrics[name] for u in accepted) for name in METRICS}
        record |= _vital_signs(accepted, state.model)
    if attack := attack_of(state.config):
        record["attackers"] = sorted(attack.attackers(state.config.seed).intersection(clients))
    if not state.served:
        record["train_seconds"] = float(f"{sum(update.metrics.get('seconds', 0) for update in accepted):.3f}")
    return record


def _vital_signs(accepted: list[Update], model: ModelState) -> dict[str, Any]:
    """The KL and each layer's spike rate, over the clients that report them; an older device does not."""

    def mean(reports: Iterable[tuple[Update, float]]) -> float:
        weights, values = zip(*((update.samples, value) for update, value in reports), strict=True)
        return float(f"{statistics.fmean(values, weights):.4g}")

    layers: dict[str, list[tuple[Update, float]]] = {}
    for update in accepted:
        for layer, rate in spike_rates(update, model).items():
            layers.setdefault(layer, []).append((update, rate))
    kl = [(update, update.metrics["kl"]) for update in accepted if abs(update.metrics.get("kl", math.nan)) < 1e30]
    found = {"kl": mean(kl)} if kl else {}
    return found | ({"spike_rates": {layer: mean(own) for layer, own in layers.items()}} if layers else {})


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
