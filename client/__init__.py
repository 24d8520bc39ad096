"""The client's side of a round: local training, the stages before upload, and the Flower ClientApp."""

from fedspike.common.offline import stay_offline

stay_offline()
