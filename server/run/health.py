"""Layers that have fallen silent or saturated, judged by the spike rates in a run's metrics."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from fedspike.common.config.schema import Config
from fedspike.common.errors import some
from fedspike.common.snn.models.description import usual_layers

SILENT, SATURATED = 0.001, 0.9
FADED, FADED_SHARE = 0.02, 0.2  # a rate under the first is silent too, once it is under this share of its highest
FEW_STEPS, FADED_WITH_MORE = 8, 0.01  # at T=20, the SDFIL paper's trained model has a layer at 1.3%
PATIENCE = 3  # rounds in a row, so that one odd batch raises no alarm
STRONG_DECAY = 0.5  # what weight decay alone would have left of γ

Record = dict[str, Any]


class Health:
    """Fed a run's records in order, it warns once of each layer. It holds nothing that they do not say."""

    def __init__(self, config: Config, history: Sequence[Record] = ()) -> None:
        self.config = config
        self.warnings: list[str] = []
        self._highest: dict[str, float] = {}
        self._streaks: dict[str, int] = {}
        self._warned: set[str] = set()
        self._decay = 0.0  # the log of the factor by which it has shrunk γ
        for record in history:
            self.check(record)

    def check(self, record: Record) -> list[str]:
        """The warnings that this round adds."""
        rates = record.get("spike_rates", {})
        self._decay += self._decay_in(record) if rates else 0
        ill = {layer: rate for layer, rate in rates.items() if self._has_turned_ill(layer, rate)}
        self._warned.update(ill)
        found = [f"Round {record['round']}: {text}" for text in self._explained(ill)]
        self.warnings += found
        return found

    def _has_turned_ill(self, layer: str, rate: float) -> bool:
        highest = self._highest[layer] = max(rate, self._highest.get(layer, 0))
        faded = FADED if self.config.model.timesteps <= FEW_STEPS else FADED_WITH_MORE
        well = max(SILENT, min(faded, FADED_SHARE * highest)) <= rate <= SATURATED
        self._streaks[layer] = 0 if well else self._streaks.get(layer, 0) + 1
        patience = min(PATIENCE, self.config.federation.rounds)
        return self._streaks[layer] >= patience and layer not in self._warned

    def _decay_in(self, record: Record) -> float:
        train, federation = self.config.train, self.config.federation
        if train.optimiser == "muon" or not train.decay_norms:
            return 0
        shards, in_a_row = (federation.clients, federation.per_round) if federation.centralised else (1, 1)
        samples_each = record["samples"] / len(record["clients"]) / shards
        steps = train.epochs * math.ceil(in_a_row * samples_each / train.batch_size)
        if train.steps:
            steps = train.steps * (in_a_row if federation.cohort_steps else 1)
        if train.optimiser == "adam":  # it follows any decay at full pace, where the gradient is smaller
            return record["lr"] * steps * bool(train.weight_decay)
        pace = steps - train.momentum * (1 - train.momentum**steps) / (1 - train.momentum)  # the momentum starts at 0
        return record["lr"] * train.weight_decay * pace / (1 - train.momentum)

    def _explained(self, rates: dict[str, float]) -> Iterator[str]:
        groups: dict[tuple[str, str], list[str]] = {}
        for layer, rate in rates.items():
            state = "saturated" if rate > SATURATED else "nearly silent"
            groups.setdefault((state, self._advice(layer, rate)), []).append(f"{layer} ({rate:.1%})")
        for (state, advice), layers in groups.items():
            yield f"{some(layers, 8)} {'are' if layers[1:] else 'is'} {state}. {advice}"

    def _advice(self, layer: str, rate: float) -> str:
        model, train, loss = self.config.model, self.config.train, self.config.loss
        plif = any(own.norm == "warming" for own in usual_layers(model.name))  # whose first values no key sets
        first = "model.init_shift" if model.shift and not plif else "model.init_scale"
        if rate > SATURATED:
            return f"Try a lower {first} or train.lr."
        if self._highest[layer] < SILENT:
            way = "model.init_gain" if plif else first
            return f"The neurons have never reached their threshold: try a higher {way}, or more model.timesteps."
        if math.exp(-self._decay) < STRONG_DECAY:
            return (
                f"The likely cause is train.weight_decay={train.weight_decay:g}, which also shrinks batch norm's γ. "
                "Lower it, or set train.decay_norms=false."
            )
        charged = loss.layers == "all" or layer == next(reversed(self._highest))
        if loss.has_bottleneck and loss.beta and charged:
            return f"The bottleneck charges for spikes: try a lower loss.beta than {loss.beta:g}, or a lower train.lr."
        return "Try a lower train.lr."
