"""Classify images or sound files with an exported model, without torch or fedspike.

pip install numpy onnxruntime pillow    # for sound: soundfile, and scipy for files at another rate than the model's
python classify.py model.onnx FILE...
"""

import json
import os
import sys
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this as it is imported
import onnxruntime


def read_image(file: str, settings: dict[str, Any]) -> np.ndarray:
    from PIL import Image, ImageOps

    channels, height, width = settings["shape"]
    with Image.open(file) as opened:
        opened.seek((settings["frame"] or 1) - 1 if getattr(opened, "n_frames", 1) > 1 else 0)
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):
        sys.exit(f"{file} has more than 8 bits for each value, which this example does not read.")
    if image.has_transparency_data:
        ground = Image.new("RGBA", image.size, settings["background"] or "black")
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    image = image.convert("RGB").convert("RGB" if channels == 3 else "L")
    pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32))
    return np.broadcast_to(pixels.transpose(2, 0, 1), settings["shape"]) / 127.5 - 1


def read_sound(file: str, settings: dict[str, Any]) -> np.ndarray:
    import soundfile

    (frames, bands), rate, hop, size = (settings[key] for key in ("shape", "sample_rate", "hop", "fft_size"))
    channels, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    wave, length = channels.mean(1), frames * hop
    if own_rate != rate:
        from scipy.signal import resample_poly

        wave = resample_poly(wave, rate, own_rate)
    if len(wave) > length:  # keep its loudest stretch
        energy = np.concatenate([[0], np.cumsum(np.square(wave, dtype=float))])
        wave = wave[np.argmax(energy[length:] - energy[:-length]) :][:length]
    window = np.hanning(settings["window"] + 2)[1:-1]
    for missing in (length - len(wave), len(window) - hop):
        wave = np.pad(wave, (missing // 2, missing - missing // 2))
    pieces = np.lib.stride_tricks.sliding_window_view(wave, len(window))[::hop]
    power = np.abs(np.fft.rfft(pieces * window / window.sum(), size)) ** 2
    edges = np.linspace(np.log1p(settings["lowest_hertz"] / 700), np.log1p(rate / 2 / 700), bands + 2)
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)[:, None]
    filters = (1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0])).clip(min=0)
    return (10 * np.log10(power @ filters + settings["floor"])).astype(np.float32)


def main(model: str, *files: str) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    classes, settings, facts = (json.loads(metadata[key]) for key in ("classes", "preprocessing", "model"))
    read = read_image if settings["kind"] == "image" else read_sound if settings.get("sample_rate") else None
    if not read or facts["stream"]:
        sys.exit("This example takes a model of images or of sound files, exported without --stream.")
    for file in files:
        logits = session.run(None, {"input": read(file, settings)[None]})[0][0]
        confidence = 1 / np.exp(logits - logits.max()).sum()
        print(f"{classes[logits.argmax()]}\t{confidence:.1%}\t{file}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
