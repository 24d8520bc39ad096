"""Many clients on one machine or cluster: on Ray, or inline."""

from fedspike.common.offline import stay_offline

stay_offline()
