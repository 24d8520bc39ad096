"""How many clients train at once."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fedspike.common import machine
from fedspike.common.snn.engines.devices import choose_device
from fedspike.common.snn.engines.loading import engine_for
from fedspike.server.state import ServerState

MOST_ON_A_GPU = 4


class Host(NamedTuple):
    cores: float
    memory: float
    gpus: float = 0


def worker_bytes(state: ServerState) -> int:
    config = state.config
    if choose_device(config.runtime.device).type == "cuda":
        return 3 * machine.PROCESS_BYTES  # the activations are on the GPU, and CUDA's libraries are not
    return machine.training_bytes(state.spec, state.largest_batch, engine_for(config).name, config.runtime.low_memory)


def clients_on_a_gpu(state: ServerState) -> int:
    """One client's small kernels leave a GPU idle much of the time. Sized for this machine's GPU."""
    each = machine.training_bytes(state.spec, state.largest_batch, "reference")
    room = torch.cuda.get_device_properties(0).total_memory // each
    return max(1, min(MOST_ON_A_GPU, room - 1))  # one evaluates


def workers_that_fit(hosts: Sequence[Host], threads: int, bytes_each: int, on_a_gpu: int) -> int:
    """One for each `threads` cores, as far as memory goes; and unless `on_a_gpu` is 0, that many for each GPU."""
    limits = (
        (host.cores // threads, host.memory // bytes_each, host.gpus * on_a_gpu if on_a_gpu else host.cores)
        for host in hosts
    )
    return max(1, int(sum(min(limit) for limit in limits)))
