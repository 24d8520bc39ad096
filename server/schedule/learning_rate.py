"""The clients' learning rate in each round."""

import math

from fedspike.common.config.schema import Config


def learning_rate(config: Config, round: int) -> float:
    """Rounds count from 1."""
    train = config.train
    if train.schedule == "step":
        return train.lr * train.drop_factor ** -sum(round > after for after in train.drop_after)
    if train.schedule == "cosine":
        # Rounds played before a resume changed the total keep the cosine that they had.
        total = next((total for played, total in train.earlier_plans if round <= played), config.federation.rounds)
        return train.lr * (1 + math.cos(math.pi * (round - 1) / (train.cosine_rounds or total))) / 2
    return train.lr
