"""The clients' learning rate in each round."""

import math

from fedspike.common.config.schema import Config, TrainConfig


def learning_rate(config: Config, round: int) -> float:
    """Rounds count from 1."""
    train = config.train
    if train.schedule == "step":
        return train.lr * train.drop_factor ** -sum(round > after for after in train.drop_after)
    # Rounds played before a resume changed the total keep the rate that they had.
    total = next((total for played, total in train.earlier_plans if round <= played), config.federation.rounds)
    if train.schedule == "linear":
        return train.lr * (1 - (round - 1) / total)
    if train.schedule == "cosine":
        return train.lr * (1 + math.cos(math.pi * (round - 1) / (train.cosine_rounds or total))) / 2
    return train.lr


def curve_over_rounds(train: TrainConfig) -> str | None:
    """What to call the schedule's shape, if `federation.rounds` stretches it."""
    return {"linear": "line", "cosine": None if train.cosine_rounds else "cosine"}.get(train.schedule)
