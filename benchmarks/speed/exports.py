"""Exports runs, and measures each file: its agreement with the model on the test set, and the example's costs.

python -m benchmarks.speed.exports RUN...
"""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import fedspike
from fedspike.common.data.dataset import normalise
from fedspike.common.data.sources import load_test_set
from fedspike.common.events import ignore

ROOT = Path(__file__).resolve().parents[2]
BATCH = 100

# In a process of its own: the example's peak memory, then the processor time to read and classify a file on one thread.
COSTS = """
import json, re, runpy, statistics, sys, time, timeit
example, (model, file) = runpy.run_path(sys.argv[1]), sys.argv[2:]
example["main"](model, file)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
options = example["onnxruntime"].SessionOptions()
options.intra_op_num_threads = 1
session = example["onnxruntime"].InferenceSession(model, options)
settings = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
read = example["read_image" if settings["kind"] == "image" else "read_sound"]
classify = lambda: session.run(None, {"input": read(file, settings)[None]})
times = timeit.repeat(classify, timer=time.process_time, number=1, repeat=200)
print(json.dumps({"peak_mib": round(peak), "ms": round(1000 * statistics.median(times), 1)}))
"""


@torch.no_grad()
def measure(run: str, folder: Path) -> dict[str, Any]:
    model: Any = fedspike.load_model(run)
    test = load_test_set(fedspike.load_run(run).config.data, model.spec, ignore)
    batches = normalise(test.values).split(BATCH)
    expected = torch.cat([model(x) for x in batches]).argmax(1).numpy()

    def same(logits: list[np.ndarray]) -> float:
        return round(float((np.concatenate(logits).argmax(1) == expected).mean()), 4)

    start = time.process_time()
    file = fedspike.export(run, folder / "model.onnx")
    found = {"samples": len(test), "steps": model.timesteps, "cpu_seconds": round(time.process_time() - start)}
    import onnxruntime  # after the export, which turns its telemetry off

    session = onnxruntime.InferenceSession(file)
    found |= {"bytes": file.stat().st_size, "onnx": same([session.run(None, {"input": x.numpy()})[0] for x in batches])}
    with contextlib.suppress(fedspike.InputError):
        graph = fedspike.export(run, folder / "model.nir")
        found["nir"] = same([in_snntorch(graph, x, model) for x in batches])
    if model.spec.kind in ("image", "audio"):
        sample = ROOT / "common/data/sample/yes.wav"
        if model.spec.kind == "image":
            Image.fromarray(np.asarray(test.values[:1])[0].transpose(1, 2, 0).squeeze()).save(
                sample := folder / "a.png"
            )
        words = [sys.executable, "-c", COSTS, str(ROOT / "examples/classify.py"), str(file), str(sample)]
        found |= json.loads(subprocess.check_output(words).splitlines()[-1])
    return found


def in_snntorch(file: Path, x: torch.Tensor, model: Any) -> np.ndarray:
    import nir
    from snntorch.import_nir import import_from_nir

    with contextlib.redirect_stdout(io.StringIO()):
        network = import_from_nir(nir.read(file))
    steps = x.transpose(0, 1) if model.spec.signal else [x] * model.timesteps
    return torch.stack([network(step)[0] for step in steps]).mean(0).numpy()


if __name__ == "__main__":
    for path in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            print(path, json.dumps(measure(path, Path(temporary))), flush=True)
