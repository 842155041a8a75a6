"""The metrics of /metrics, as objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

_TYPE = re.compile(r"^# TYPE (\S+) (\w+)$", re.MULTILINE)
_SAMPLE = re.compile(r"^([\w:]+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


@dataclass
class Metric:
    name: str
    labels: dict[str, str]


@dataclass
class Counter(Metric):
    value: int


@dataclass
class Gauge(Metric):
    value: float


@dataclass
class Vector(Metric):
    """A counter for each position."""

    values: list[int]


@dataclass
class Histogram(Metric):
    count: int
    sum: float
    buckets: dict[str, int]  # the observations up to each bound, the last of which is "+Inf"


def _samples(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    for name, labels, value in _SAMPLE.findall(text):
        yield (
            name,
            {key: json.loads(quoted, strict=False) for key, quoted in _LABEL.findall(labels)},
            float(value),
        )


def read_metrics(text: str) -> list[Metric]:
    """From Prometheus's text format. As in vLLM, a counter's name has no "_total"."""
    kinds = dict(_TYPE.findall(text))
    found: dict[tuple[str, str], Metric] = {}
    for sample, labels, value in _samples(text):
        name, _, part = (sample, "", "") if kinds.get(sample) == "gauge" else sample.rpartition("_")
        bound, position = labels.pop("le", ""), labels.pop("position", "")
        key = name, repr(labels)
        if not part:
            found[key] = Gauge(name, labels, value)
        elif position:
            vector = found.setdefault(key, Vector(name, labels, []))
            assert isinstance(vector, Vector)
            vector.values.append(int(value))
        elif part == "total":
            found[key] = Counter(name, labels, int(value))
        else:
            histogram = found.setdefault(key, Histogram(name, labels, 0, 0.0, {}))
            assert isinstance(histogram, Histogram)
            if part == "bucket":
                histogram.buckets[bound] = histogram.count = int(value)
            elif part == "sum":
                histogram.sum = value
    return [metric for metric in found.values() if metric.name.startswith("vllm:")]
