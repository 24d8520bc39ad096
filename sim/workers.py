"""How many clients train at once."""

from collections.abc import Sequence
from typing import NamedTuple

from fedspike.common import machine
from fedspike.common.snn.engines import choose_device, engine_for
from fedspike.server.state import ServerState


class Host(NamedTuple):
    cores: float
    memory: float
    gpus: float = 0


def worker_bytes(state: ServerState) -> int:
    config = state.config
    if choose_device(config.runtime.device).type == "cuda":
        return 3 * machine.PROCESS_BYTES  # the activations are on the GPU, and CUDA's libraries are not
    return machine.training_bytes(state.spec, state.largest_batch, engine_for(config).name)


def workers_that_fit(hosts: Sequence[Host], threads: int, bytes_each: int, on_gpu: bool) -> int:
    """One for each `threads` cores, as far as memory goes; on CUDA, at most one for each GPU."""
    limits = ((host.cores // threads, host.memory // bytes_each, host.gpus if on_gpu else host.cores) for host in hosts)
    return max(1, int(sum(min(limit) for limit in limits)))
