"""The datasets known by name. Light enough for the config reader to import."""

import re
from dataclasses import dataclass
from pathlib import Path

SAMPLE = "fashion-mnist-sample"
SPOKEN_SAMPLE = "speech-commands-sample"
YOUR_OWN = "your-own-data"  # stands in a preset that brings none
HUB_PREFIX = "hf:"
SAMPLE_FILE = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"


@dataclass(frozen=True)
class Entry:
    image_shape: tuple[int, int, int]
    classes: int
    sizes: tuple[int, int]  # of the training and the test set
    torchvision_class: str | None = None


CATALOGUE = {
    SAMPLE: Entry((1, 28, 28), 10, (6000, 1000)),
    "fashion-mnist": Entry((1, 28, 28), 10, (60_000, 10_000), "FashionMNIST"),
    "mnist": Entry((1, 28, 28), 10, (60_000, 10_000), "MNIST"),
    "cifar10": Entry((3, 32, 32), 10, (50_000, 10_000), "CIFAR10"),
    "cifar100": Entry((3, 32, 32), 100, (50_000, 10_000), "CIFAR100"),
}


def known_name(text: str) -> str | None:
    """Our spelling of a name such as CIFAR-10 or fashion_mnist, or None if it is not one."""
    names = {name.replace("-", ""): name for name in (*CATALOGUE, SPOKEN_SAMPLE, YOUR_OWN)}
    return names.get(re.sub("[-_ ]", "", text.lower()))
