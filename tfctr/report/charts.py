"""The geometry of a small line chart. templates/charts.html draws it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Line:
    name: str
    style: str  # "main", "second", "other", "guide" or "mark"
    x: Numbers
    y: Numbers
    margins: Numbers = ()  # of y, drawn as whiskers


@dataclass(frozen=True)
class Axis:
    """Round ticks that span some values, laid from pixel `start` to pixel `end`."""

    ticks: np.ndarray
    start: float
    end: float
    percent: bool

    @classmethod
    def over(cls, values: np.ndarray, start: float, end: float, percent: bool) -> Axis:
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-6 * abs(high):
            low, high = low - (abs(low) / 20), high + (abs(high) / 20 or 1)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * n for n in (1, 2, 5, 10) if power * n * 5.001 >= high - low)
        counts = np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)
        return cls(counts * step, start, end, percent)

    def place(self, values: Numbers) -> list[float]:
        return np.interp(values, self.ticks[[0, -1]], [self.start, self.end]).round(1).tolist()

    @property
    def labels(self) -> list[tuple[float, str]]:
        texts = (f"{tick * 100:.8g}%" if self.percent else f"{tick:.8g}" for tick in self.ticks)
        return list(zip(self.place(self.ticks), texts, strict=True))


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    percent: str = ""  # which of "x" and "y" are shares
    counts_on_x: bool = False  # Only whole numbers get a tick.

    @cached_property
    def x(self) -> Axis:
        axis = Axis.over(np.concatenate([line.x for line in self.lines]), 56, 322, "x" in self.percent)
        return dataclasses.replace(axis, ticks=np.unique(axis.ticks.round())) if self.counts_on_x else axis

    @cached_property
    def y(self) -> Axis:
        return Axis.over(np.concatenate([line.y for line in self.lines]), 190, 10, "y" in self.percent)

    def points(self, line: Line) -> list[tuple[float, float]]:
        return list(zip(self.x.place(line.x), self.y.place(line.y), strict=True))

    def whiskers(self, line: Line) -> list[tuple[float, float, float]]:
        if not len(line.margins):
            return []
        ends = (self.y.place(np.add(line.y, np.multiply(sign, line.margins))) for sign in (-1, 1))
        return list(zip(self.x.place(line.x), *ends, strict=True))
