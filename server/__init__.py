"""The server's side of a round: sampling, checks, aggregation, evaluation, the run folder, and Flower."""

from fedspike.common.offline import stay_offline

stay_offline()
