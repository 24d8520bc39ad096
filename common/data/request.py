"""What a reader is asked for."""

from dataclasses import dataclass, field, replace
from typing import Self

from fedspike.common.config.schema import DataConfig, PixelRules
from fedspike.common.data.damage import Damage
from fedspike.common.data.fitting import Fit
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.snn.spec import ModelSpec


@dataclass(frozen=True)
class Request:
    config: DataConfig
    fit: Fit
    rules: PixelRules  # for image files
    known: tuple[str, ...]  # names that are classes beyond doubt
    observe: Observer
    model: ModelSpec | None = None  # that the samples must fit
    skipped: list[str] = field(default_factory=list)  # what the reader has left out, in sentences
    given: object = None  # arrays in the caller's memory, in place of config.source
    damage: Damage | None = None  # given where damaged files are to be left out, and not refused

    @classmethod
    def of(cls, config: DataConfig, observe: Observer = ignore, known: tuple[str, ...] = ()) -> Self:
        return cls(config, Fit.of(config), config.rules, config.classes or known, observe)

    @classmethod
    def for_model(cls, config: DataConfig, spec: ModelSpec, observe: Observer = ignore) -> Self:
        """In its shape, and with files read as its own were, unless the config says otherwise."""
        fit = Fit(spec.frame[0], spec.frame[1:])
        settings: dict[str, object] = {"kind": spec.kind}
        if signal := spec.signal:
            steps, channels, *_ = spec.image_shape
            settings |= {"window": steps, "frames": steps, "bands": channels, "channels": channels}
            settings |= signal.model_dump(include={"columns", "sample_rate", "seconds", "sensor"}, exclude_none=True)
            settings |= {"rate": signal.rate, "read_by": "values" if signal.by_values else "headings"}
        request = cls.of(config.model_copy(update=settings), observe, spec.classes)
        return replace(request, fit=fit, rules=config.rules.over(spec.pixels), model=spec)

    @property
    def kind(self) -> str:
        return self.config.kind or "image"

    def of_kind(self, kind: str | None) -> Self:
        """Unless the config has named one."""
        return replace(self, config=self.config.model_copy(update={"kind": self.config.kind or kind}))

    def note(self, text: str) -> None:
        self.observe(Note(text))

    def skip(self, text: str) -> None:
        self.skipped.append(text)
        self.note(text)
