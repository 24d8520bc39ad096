"""Batch norm, neurons and pooling over all steps, with the potentials in registers. The equations are the CPU's:

    u_t  = leak·v_(t−1) + scale_t·(x_t − mean_t) + shift_t        s_t = [u_t > 1]
    dy_t = g_t·surrogate(u_t − 1) + leak·dy_(t+1)·(1, or 1 − s_t for a reset to zero)
    dx_t = scale_t·(dy_t − constant_t − slope_t·(x_t − mean_t))

Tensors are [T, images, height, width, channels], and tables [T, channels]. With STILL, one x serves every step.
A block is [SIDE², WINDOWS, CHANNELS]: the pixels of some pooling windows, whose SIDE is 1 without pooling.
x and the spikes may have 16 bits; the arithmetic has 32. Each program writes its own sums, since atomic
additions would make a run unrepeatable.
"""

import triton
import triton.language as tl

PIXELS, CHANNELS = 32, 32  # of a program's block
TURNS = 32  # blocks that one program of `moments` adds up
SIZES = ["steps", "images", "height", "width"]  # Triton would compile again for a multiple of 16, and for 1


@triton.jit(do_not_specialize=["rows"])
def moments(
    x: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    TURNS: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Of x [T, rows, channels] less each step's first row, write Σ d and Σ d² to sums[program, t], [2, channels].

    Without that row taken off, a mean far from zero would cancel the variance's digits.
    """
    t, channel = tl.program_id(2).to(tl.int64), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row = tl.program_id(0).to(tl.int64) * TURNS * PIXELS + tl.arange(0, PIXELS)[:, None]
    start, real = x + t * rows * channels + channel, channel < channels
    first = tl.load(start, real, 0.0).to(tl.float32)
    total, squares = tl.zeros((PIXELS, CHANNELS), tl.float32), tl.zeros((PIXELS, CHANNELS), tl.float32)
    for _ in range(tl.minimum(TURNS, tl.cdiv(rows, PIXELS))):
        inside = real & (row < rows)
        d = tl.where(inside, tl.load(start + row * channels, inside, 0.0).to(tl.float32) - first, 0.0)
        total += d
        squares += d * d
        row += PIXELS
    target = sums + (tl.program_id(0).to(tl.int64) * tl.num_programs(2) + t) * 2 * channels + channel
    tl.store(target, tl.sum(total, 0, keep_dims=True), real)
    tl.store(target + channels, tl.sum(squares, 0, keep_dims=True), real)


@triton.jit
def _block(
    images: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    SIDE: tl.constexpr,
    WINDOWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple:
    """The channels; then for pixels and for windows, their places, which of them exist, and the size of a step.

    An odd side ends in part of a window. Its pixels count in the norm, and pooling drops them.
    """
    member = tl.arange(0, SIDE * SIDE)[:, None, None]
    window = tl.program_id(0) * WINDOWS + tl.arange(0, WINDOWS)[None, :, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    down, across = tl.cdiv(height, SIDE), tl.cdiv(width, SIDE)
    image, y, x = (window // (down * across)).to(tl.int64), window // across % down, window % across
    row, column, real = SIDE * y + member // SIDE, SIDE * x + member % SIDE, (image < images) & (channel < channels)
    at, inside = (
        ((image * height + row) * width + column) * channels + channel,
        real & (row < height) & (column < width),
    )
    down, across, each = height // SIDE, width // SIDE, images.to(tl.int64) * channels
    pooled_at, whole = ((image * down + y) * across + x) * channels + channel, real & (y < down) & (x < across)
    return channel, at, inside, each * height * width, pooled_at, whole, each * down * across


@triton.jit
def _after_reset(u: tl.tensor, TO_ZERO: tl.constexpr) -> tl.tensor:
    return tl.where(u > 1, 0.0 if TO_ZERO else u - 1, u)


@triton.jit
def _total(block: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(block, 0, keep_dims=True), 1, keep_dims=True)


@triton.jit(do_not_specialize=SIZES)
def fire(
    x: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    leak: tl.tensor,
    spikes: tl.tensor,
    potentials: tl.tensor,
    steps: tl.tensor,
    images: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    STILL: tl.constexpr,
    TO_ZERO: tl.constexpr,
    KEEP: tl.constexpr,
    SIDE: tl.constexpr,
    WINDOWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Write the pooled spikes, and with KEEP the potentials."""
    channel, at, inside, size, pooled_at, whole, pooled = _block(
        images, height, width, channels, SIDE, WINDOWS, CHANNELS
    )
    real, decay = channel < channels, tl.load(leak)
    v = tl.zeros((SIDE * SIDE, WINDOWS, CHANNELS), tl.float32)
    for t in range(steps):
        entry = t * channels + channel
        centred = tl.load(x + (0 if STILL else t * size) + at, inside, 0.0).to(tl.float32)
        centred -= tl.load(mean + entry, real, 0.0)
        u = decay * v + (tl.load(scale + entry, real, 0.0) * centred + tl.load(shift + entry, real, 0.0))
        fired = tl.sum(tl.where(u > 1, 1 / (SIDE * SIDE), 0.0), 0, keep_dims=True)
        tl.store(spikes + t * pooled + pooled_at, fired, whole)
        if KEEP:
            tl.store(potentials + t * size + at, u, inside)
        v = _after_reset(u, TO_ZERO)


@triton.jit(do_not_specialize=SIZES)
def through_neurons(
    x: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    leak: tl.tensor,
    potentials: tl.tensor,
    grad: tl.tensor,
    surrogate_height: tl.tensor,
    constant: tl.tensor,
    slope: tl.tensor,
    out: tl.tensor,
    steps: tl.tensor,
    images: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    STILL: tl.constexpr,
    TO_ZERO: tl.constexpr,
    ARCTAN: tl.constexpr,
    SUMS: tl.constexpr,
    SIDE: tl.constexpr,
    WINDOWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Write the first SUMS of Σ dy_t, Σ dy_t·(x_t − mean_t) and Σ dy_t·v_(t−1) to out[program, t], [SUMS, channels].

    With SUMS of 0, write dx, whose constant and slope follow from those sums. To compute dy twice moves fewer
    bytes than to keep it.
    """
    channel, at, inside, size, pooled_at, whole, pooled = _block(
        images, height, width, channels, SIDE, WINDOWS, CHANNELS
    )
    real, decay, share = channel < channels, tl.load(leak), surrogate_height / (SIDE * SIDE)
    dy = tl.zeros((SIDE * SIDE, WINDOWS, CHANNELS), tl.float32)
    of_all_steps = dy
    u = tl.load(potentials + (steps - 1) * size + at, inside, 0.0)
    for back in range(steps):
        t = tl.cast(steps - 1 - back, tl.int64)
        entry, distance = t * channels + channel, u - 1
        bump = 1 / (1 + 9.869604401089358 * distance * distance) if ARCTAN else tl.maximum(1 - tl.abs(distance), 0.0)
        later = tl.where(u > 1, 0.0, decay * dy) if TO_ZERO else decay * dy
        dy = tl.load(grad + t * pooled + pooled_at, whole, 0.0).to(tl.float32) * share * bump + later
        u = tl.load(potentials + (t - 1) * size + at, inside & (t > 0), 0.0)
        centred = tl.load(x + (0 if STILL else t * size) + at, inside, 0.0).to(tl.float32)
        centred -= tl.load(mean + entry, real, 0.0)
        if SUMS:
            target = out + (tl.program_id(0).to(tl.int64) * steps + t) * SUMS * channels + channel
            tl.store(target, _total(dy), real)
            tl.store(target + channels, _total(dy * centred), real)
            if SUMS > 2:
                tl.store(target + 2 * channels, _total(dy * _after_reset(u, TO_ZERO)), real)
        else:
            of_norm = tl.load(constant + entry, real, 0.0) + tl.load(slope + entry, real, 0.0) * centred
            dx = tl.load(scale + entry, real, 0.0) * (dy - of_norm)
            if STILL:
                of_all_steps += dx
            else:
                tl.store(out + t * size + at, dx, inside)
    if STILL and not SUMS:
        tl.store(out + at, of_all_steps, inside)
