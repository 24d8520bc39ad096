"""The example that classifies without torch."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from exported import AUDIO, saved
from helpers import ROOT, make_spec
from PIL import Image

import fedspike
from fedspike.common.config.schema import PixelRules
from fedspike.common.export.description import metadata
from fedspike.common.snn.models.from_spec import make_network
from fedspike.common.snn.spec import Signal

EXAMPLE, YES = ROOT / "examples/classify.py", ROOT / "common/data/sample/yes.wav"


def both_ways(reader, file, **changes):
    spec = make_spec(encoding="direct").model_copy(update=changes)
    settings = json.loads(metadata(spec, stream=False)["preprocessing"])
    found = runpy.run_path(str(EXAMPLE))[reader](file, settings)
    assert found.dtype == np.float32
    return found, fedspike.prepare(make_network(spec), file)[0].numpy()


def picture(mode, file):
    pixels = np.random.default_rng(0).integers(256, size=(23, 31, 4), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # it lies on its side
    Image.fromarray(pixels).convert(mode).save(file, exif=exif)
    return file


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("mode", "file"), [("RGB", "a.jpg"), ("L", "a.png"), ("RGBA", "a.png"), ("P", "a.png")])
def test_it_reads_an_image_as_fedspike_does(channels, mode, file):
    shape, rules = (channels, 12, 9), PixelRules(background="white")
    assert np.array_equal(*both_ways("read_image", picture(mode, file), image_shape=shape, pixels=rules))


@pytest.mark.parametrize(
    ("rate", "seconds", "shape"), [(16_000, 1, (50, 40)), (8000, 0.3, (20, 12)), (22_050, 2, (33, 64))]
)
def test_it_reads_a_sound_as_fedspike_does(rate, seconds, shape):
    soundfile = pytest.importorskip("soundfile")
    wave, own_rate = soundfile.read(YES)
    soundfile.write("stereo.flac", np.stack([wave, wave[::-1] / 2], 1), own_rate)
    signal = Signal(kind="audio", sample_rate=rate, seconds=seconds)
    for file in (YES, "stereo.flac"):
        np.testing.assert_allclose(*both_ways("read_sound", file, image_shape=shape, signal=signal), atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["image", "audio"])
def test_it_says_what_predict_says_without_torch(kind):
    path, file = (
        (saved(AUDIO, name="conv1d"), YES) if kind == "audio" else (saved(((3, 8, 8), None)), picture("RGB", "a.jpg"))
    )
    fedspike.export(path, "model.onnx")
    code = f"import runpy, sys; runpy.run_path({str(EXAMPLE)!r}, None, '__main__'); "
    code += "assert not {'torch', 'fedspike'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "model.onnx", file], capture_output=True, text=True, check=True)
    (expected,) = fedspike.predict(path, file)
    assert done.stdout == f"{expected['label']}\t{expected['confidence']:.1%}\t{file}\n"
