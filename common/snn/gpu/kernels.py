"""Batch norm and neurons over all steps, with the potentials in registers. The equations are the CPU's:

    u_t  = leak·v_(t−1) + scale_t·(x_t − mean_t) + shift_t        s_t = [u_t > 1]
    dy_t = g_t·surrogate(u_t − 1) + leak·dy_(t+1)·(1, or 1 − s_t for a reset to zero)

Tensors are [T, rows, channels], and tables [T, channels]. An x whose `x_step` is 0 serves every step.
x and the spikes may have 16 bits; the arithmetic has 32. Each program writes its own sums, since atomic
additions would make a run unrepeatable.
"""

import triton
import triton.language as tl

ROWS, CHANNELS = 32, 32  # of a program's block


@triton.jit
def _block(rows: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr, CHANNELS: tl.constexpr) -> tuple:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return row * channels + channel, (row < rows) & (channel < channels), channel


@triton.jit
def _after_reset(u: tl.tensor, TO_ZERO: tl.constexpr) -> tl.tensor:
    return tl.where(u > 1, 0.0 if TO_ZERO else u - 1, u)


@triton.jit
def fire(
    x: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    leak: tl.tensor,
    spikes: tl.tensor,
    potentials: tl.tensor,
    x_step: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    TO_ZERO: tl.constexpr,
    KEEP: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Write the spikes, and with KEEP the potentials."""
    at, inside, channel = _block(rows, channels, ROWS, CHANNELS)
    x_at, real, decay = at, channel < channels, tl.load(leak)
    v = tl.zeros((ROWS, CHANNELS), tl.float32)
    for t in range(steps):
        entry = t * channels + channel
        centred = tl.load(x + x_at, inside, 0.0).to(tl.float32) - tl.load(mean + entry, real, 0.0)
        u = decay * v + (tl.load(scale + entry, real, 0.0) * centred + tl.load(shift + entry, real, 0.0))
        tl.store(spikes + at, tl.where(u > 1, 1.0, 0.0), inside)
        if KEEP:
            tl.store(potentials + at, u, inside)
        v = _after_reset(u, TO_ZERO)
        at += tl.cast(rows, tl.int64) * channels
        x_at += x_step


@triton.jit
def through_neurons(
    x: tl.tensor,
    mean: tl.tensor,
    leak: tl.tensor,
    potentials: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    x_step: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    TO_ZERO: tl.constexpr,
    ARCTAN: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Write dy to `out`; and Σ dy_t, Σ dy_t·(x_t − mean_t) and Σ dy_t·v_(t−1) to sums[program, t], [3, channels]."""
    first, inside, channel = _block(rows, channels, ROWS, CHANNELS)
    real, decay, size = channel < channels, tl.load(leak), tl.cast(rows, tl.int64) * channels
    dy = tl.zeros((ROWS, CHANNELS), tl.float32)
    u = tl.load(potentials + first + (steps - 1) * size, inside, 0.0)
    for back in range(steps):
        t = tl.cast(steps - 1 - back, tl.int64)
        at, distance = first + t * size, u - 1
        slope = 1 / (1 + 9.869604401089358 * distance * distance) if ARCTAN else tl.maximum(1 - tl.abs(distance), 0.0)
        later = tl.where(u > 1, 0.0, decay * dy) if TO_ZERO else decay * dy
        dy = tl.load(grad + at, inside, 0.0).to(tl.float32) * height * slope + later
        tl.store(out + at, dy, inside)
        u = tl.load(potentials + at - size, inside & (t > 0), 0.0)
        centred = tl.load(x + first + t * x_step, inside, 0.0).to(tl.float32)
        centred -= tl.load(mean + t * channels + channel, real, 0.0)
        target = sums + (tl.program_id(0).to(tl.int64) * steps + t) * 3 * channels + channel
        tl.store(target, tl.sum(dy, 0, keep_dims=True), real)
        tl.store(target + channels, tl.sum(dy * centred, 0, keep_dims=True), real)
        tl.store(target + 2 * channels, tl.sum(dy * _after_reset(u, TO_ZERO), 0, keep_dims=True), real)
