"""A model as a file for other programs: ONNX for devices without torch, and NIR for neuromorphic chips."""

from fedspike.common.offline import stay_offline

stay_offline()
