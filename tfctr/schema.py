"""What the columns of a log are."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tfctr.errors import InputError, check_format_version
from tfctr.features.base import Feature
from tfctr.features.tokens import Tokens
from tfctr.registry import DEFAULT_TASK, FEATURES, TASKS
from tfctr.tasks.base import Task
from tfctr.toml_files import read_toml, write_toml
from tfctr.typed_fields import Name, Value, check_types, of_type

FORMAT_VERSION = 1
ROLES = ("label", "weight", "trials", "group", "time")  # the columns that steer training
NEVER_FEATURES = ROLES[:3]
_OWN = " For one of your own, first import the file that defines it."


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The label, the features, and the columns that steer training.

    `weight`, `group` and `time` name columns, which may be features too. `columns` names, in order, the
    columns of a file with no header. `training_only` maps features to the value that they take when serving.
    `optional` names features that a file may lack, such as a column that was added later. `positive` is the
    label's value for a click, where that is not 1. `encoding` is that of text files, where it is not UTF-8.
    With `trials`, the label counts successes out of that column.
    """

    label: Name | None = None
    features: Sequence[Feature]
    task: str = DEFAULT_TASK
    weight: Name | None = None
    trials: Name | None = None
    group: Name | None = None
    time: Name | None = None
    columns: Sequence[Name] = ()
    training_only: Mapping[Name, str] = dataclasses.field(default_factory=dict)
    optional: Sequence[Name] = ()
    positive: Value | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        expected = 'a list of features such as Categorical("site")'
        check_types(
            self,
            "The schema",
            features=(expected, lambda given: tuple(of_type(Feature, x) for x in of_type(Iterable, given))),
        )
        names = [feature.name for feature in self.features]
        if self.task not in TASKS:
            raise InputError(f'The task is one of {", ".join(TASKS)}, not "{self.task}".{_OWN}')
        if not self.served_features:
            raise InputError("The schema has no features to predict from.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f'The schema lists the feature "{repeated[0]}" twice.')
        if blank := [role for role in ROLES if getattr(self, role) == ""]:
            raise InputError(f"The schema's {blank[0]} is empty. Name a column, or leave it out.")
        if self.label in names:
            raise InputError(f'"{self.label}" is the label, so it cannot be a feature too.')
        self._check_reading()
        for name, value in self.training_only.items():
            self[name].fixed_value(value)
        for feature in self.with_vocabulary:
            if self[feature.vocabulary].vocabulary != feature.vocabulary or feature.shares == feature.name:
                raise InputError(
                    f'"{feature.name}" shares "{feature.shares}", which has no vocabulary of its own.'
                )

    def _check_reading(self) -> None:
        if self.positive == "":
            raise InputError("--positive is empty. Give the label's value for a click.")
        if self.positive and not self.objective.takes_positive:
            raise InputError(f"--positive makes the label binary, so it does not go with --task {self.task}.")
        if self.trials and (self.weight or self.positive or not self.objective.has_classes):
            raise InputError(
                "--trials makes the label a count of clicks, so it does not go with "
                "--weight, --positive or another --task."
            )
        check_encoding(self.encoding)

    def read_with(self, *, positive: str | None = None, encoding: str | None = None) -> Schema:
        """This schema for files that are written another way. An option left at None stays as it is."""
        positive = self.positive if positive is None else positive
        return dataclasses.replace(self, positive=positive, encoding=encoding or self.encoding)

    def __getitem__(self, name: str) -> Feature:
        for feature in self.features:
            if feature.name == name:
                return feature
        raise InputError(f'The schema has no feature "{name}".')

    @property
    def objective(self) -> Task:
        return TASKS[self.task]()

    @property
    def with_vocabulary(self) -> list[Tokens]:
        return [cast("Tokens", feature) for feature in self.features if feature.vocabulary is not None]

    @property
    def unhashed(self) -> set[str]:
        """The names of the features whose vocabulary lists their values."""
        return {feature.name for feature in self.with_vocabulary if not feature.hash_buckets}

    @property
    def served_features(self) -> tuple[Feature, ...]:
        """The features that a request holds."""
        return tuple(feature for feature in self.features if feature.name not in self.training_only)

    def get_config(self) -> dict[str, Any]:
        """Plain data for TOML or JSON, without the options that are at their defaults."""
        features = [{"name": f.name, "kind": f.kind, **_changed_options(f)} for f in self.features]
        return {"format_version": FORMAT_VERSION, **_changed_options(self), "features": features}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Schema:
        options = dict(config)
        check_format_version(options.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, "The schema")
        features, entries = [], options.pop("features", [])
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
            raise InputError(
                'features must be a list of tables such as { name = "site", kind = "categorical" }.'
            )
        for number, entry in enumerate(map(dict, entries), 1):
            kind = entry.pop("kind", None)
            what = f'Feature "{entry["name"]}"' if "name" in entry else f"Feature {number}"
            if not isinstance(kind, str) or kind not in FEATURES:
                raise InputError(f"{what}: kind is one of {', '.join(FEATURES)}, not {kind!r}.{_OWN}")
            features.append(_build(FEATURES[kind], entry, what))
        return _build(cls, {**options, "features": features}, "The schema")

    def save(self, path: str | os.PathLike[str]) -> None:
        write_toml(path, self.get_config())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        config = read_toml(path)
        try:
            return cls.from_config(config)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f'There is no encoding "{name}". Give one such as cp1252, gbk or utf-16.') from None


def _changed_options(described: Feature | Schema) -> dict[str, Any]:
    options = {
        field.name: (getattr(described, field.name), field.default) for field in dataclasses.fields(described)
    }
    return {name: value for name, (value, default) in options.items() if value not in (default, {})}


def _build(kind: type[Any], options: Mapping[str, Any], what: str) -> Any:
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f'{what} has no option "{unknown[0]}". Its options are {", ".join(known)}.')
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in options:
            raise InputError(f'{what} needs the option "{field.name}".')
    return kind(**options)
