"""Events counted into frames: [frames, 2, height, width] for a camera, and [frames, channels] for a cochlea."""

from fedspike.common.data.kinds.kind import Kind


class Events(Kind):
    suffixes = frozenset({".bin", ".bs2", ".aedat", ".aedat4", ".h5", ".hdf5", ".npy"})
    formats = "AEDAT 4 or .npy"
    acting = "data.frames data.sensor data.image_size train.flip train.jitter"
    stored = frozenset({"sensor"})
    axes, is_spikes = (2, 4), True


KIND = Events("events")
