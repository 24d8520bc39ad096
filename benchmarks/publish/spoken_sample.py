"""Makes the bundled sample of Speech Commands: python -m benchmarks.publish.spoken_sample FOLDER

FOLDER has train/WORD/ and test/WORD/, laid out as docs/data.md says.
"""

import sys
import zipfile

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.catalogue import SAMPLE_FILE, SPOKEN_SAMPLE
from fedspike.common.data.sources import load_dataset

STEP = 2  # decibels

if __name__ == "__main__":
    data = load_dataset(DataConfig(source=sys.argv[1], kind="audio", seconds=1))
    assert data.signal is not None
    arrays = {"classes": data.classes, "signal": data.signal.model_dump_json(), "owner_train": data.train.owners}
    for name, part in (("train", data.train), ("test", data.test)):
        rounded = (np.rint(np.asarray(part.values) / STEP) * STEP).astype(np.int8)
        arrays |= {f"x_{name}": np.ascontiguousarray(rounded), f"y_{name}": part.labels.astype(np.uint8)}
    with zipfile.ZipFile(SAMPLE_FILE.with_stem(SPOKEN_SAMPLE), "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_LZMA
            with archive.open(member, "w") as file:
                np.save(file, np.asarray(array))
