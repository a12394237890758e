"""What the columns of a log are."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tfctr.errors import InputError, check_format_version
from tfctr.features.base import Feature
from tfctr.features.tokens import Tokens
from tfctr.names import column_names, one_or_more_names
from tfctr.registry import DEFAULT_TASK, FEATURES, TASKS
from tfctr.tasks.base import Task
from tfctr.tasks.joint import Joint
from tfctr.toml_files import read_toml, write_toml
from tfctr.typed_fields import Name, Value, check_types, of_type

FORMAT_VERSION = 1
ROLES = ("label", "weight", "trials", "group", "time")  # the columns that steer training
NEVER_FEATURES = ROLES[:3]
_OWN = " For one of your own, first import the file that defines it."


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The columns of a log: the label, the features, and the columns that control training.

    Args:
        label: The column to predict, or several.
        features: The model's inputs, such as `Categorical("site")`.
        task: "binary", "regression", "ranking", "multiclass", or the name of your own `Task`. Several labels
            take one task for all, or one each, as in "binary,regression".
        weight: The column of sample weights.
        trials: The column of impression counts. The label then counts the clicks among them.
        group: The column that groups rows, such as a user or query id. It may also be a feature.
        time: The column that orders the rows in time. It may also be a feature.
        columns: The column names, in order, of a file with no header.
        training_only: Features that requests lack, each mapped to the value that it takes when serving.
        optional: Features that a file may lack, such as a column that was added later.
        positive: The label's value for a click, if it is not 1.
        encoding: The encoding of text files, if it is not UTF-8.
        nested: Maps a label to the label that it requires, as in `{"purchase": "click"}`. If it is left out,
            `train` infers it.
        classes: The classes of a multiclass label. If they are left out, `train` infers them.

    Examples:
        >>> import tfctr
        >>> features = [tfctr.Categorical("site"), tfctr.Numeric("price")]
        >>> tfctr.Schema(label="click", features=features).save("schema.toml")
        >>> tfctr.Schema.load("schema.toml")["price"].kind
        'numeric'
    """

    label: Name | tuple[Name, ...] | None = None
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
    nested: Mapping[Name, str] | None = None
    classes: Sequence[Name] = ()

    def __post_init__(self) -> None:
        expected = 'a list of features such as Categorical("site")'
        check_types(
            self,
            "The schema",
            features=(expected, lambda given: tuple(of_type(Feature, x) for x in of_type(Iterable, given))),
            label=("a column's name, or a list of them", one_or_more_names),
        )
        names = [feature.name for feature in self.features]
        self._check_labels()
        if not self.served_features:
            raise InputError("The schema has no features to predict from.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f'The schema lists the feature "{repeated[0]}" twice.')
        if blank := [role for role in ROLES if getattr(self, role) == ""]:
            raise InputError(f"The schema's {blank[0]} is empty. Name a column, or leave it out.")
        if both := [name for name in self.labels if name in names]:
            raise InputError(f'"{both[0]}" is the label, so it cannot be a feature too.')
        for feature in self.features:
            feature.check_among(dict(zip(names, self.features, strict=True)))
        self._check_reading()
        for name, value in self.training_only.items():
            self[name].fixed_value(value)
        for feature in self.with_vocabulary:
            if self[feature.vocabulary].vocabulary != feature.vocabulary or feature.shares == feature.name:
                raise InputError(
                    f'"{feature.name}" shares "{feature.shares}", which has no vocabulary of its own.'
                )

    def _check_labels(self) -> None:
        labels, tasks = self.labels, self.task.split(",")
        if unknown := [task for task in tasks if task not in TASKS]:
            raise InputError(f'The task is one of {", ".join(TASKS)}, not "{unknown[0]}".{_OWN}')
        if len(tasks) not in (1, len(labels)):
            raise InputError(f"--task {self.task} names {len(tasks)} tasks, for {len(labels)} label(s).")
        if len(set(labels)) < len(labels) or len({name.lower() for name in self.classes}) < len(self.classes):
            raise InputError("The schema lists a label or a class twice.")
        if labels[1:] and (whole := [t for t in tasks if TASKS[t].by_group or TASKS[t].has_named_classes]):
            raise InputError(
                f"Each of several labels is binary or a regression. --task {whole[0]} takes one label."
            )
        nested = self.nested or {}
        for child, parent in nested.items():
            chain = [child]
            while chain[-1] in nested and len(chain) <= len(labels):
                chain.append(nested[chain[-1]])
            if not set(chain) <= set(labels) or chain[-1] in nested or not self._tasks[parent].has_classes:
                raise InputError(f'nested: "{child}" must be a label, and "{parent}" another, binary one.')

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
        if self.labels[1:]:
            return Joint(self._tasks, self.nested or {})
        return TASKS[self.task].for_classes(self.classes)

    @property
    def _tasks(self) -> dict[str, Task]:
        return {name: TASKS[task]() for name, task in zip(self.labels, itertools.cycle(self.task.split(",")))}

    @property
    def labels(self) -> tuple[str, ...]:
        return () if self.label is None else column_names(self.label)

    @property
    def predicted(self) -> str:
        """The labels, task and classes as text, which differs if two models' outputs do."""
        classes = f" of {', '.join(self.classes)}" * bool(self.classes)
        return f'"{",".join(self.labels)}" ({self.objective.name}{classes})'

    @property
    def roles(self) -> list[tuple[str, str]]:
        """(role, column) for the label, weight, trials, group and time columns."""
        return [(role, name) for role in ROLES for name in column_names(getattr(self, role) or ())]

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
        """Write the schema as a TOML file."""
        write_toml(path, self.get_config())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        """Read a schema from a TOML file."""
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
    return {
        name: value
        for name, (value, default) in options.items()
        if value != default and (value != {} or default is None)
    }


def _build(kind: type[Any], options: Mapping[str, Any], what: str) -> Any:
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f'{what} has no option "{unknown[0]}". Its options are {", ".join(known)}.')
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in options:
            raise InputError(f'{what} needs the option "{field.name}".')
    return kind(**options)
