"""Every option of a training run and its default, for the commands, `tfctr.train` and config files."""

from __future__ import annotations

import dataclasses
import difflib
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfctr.errors import InputError, check_format_version
from tfctr.model_names import ModelFunction, is_function, options_of_model, require_named_again
from tfctr.names import column_name, column_names, one_or_more_names, value_text
from tfctr.registry import (
    DEFAULT_MODELS,
    MODEL_OPTIONS,
    MODELS,
    NUMERIC_ENCODINGS,
    SAMPLED_MODEL,
    TASKS,
    Registry,
)
from tfctr.storage.paths import ObjectPath, as_path, is_url, path_text
from tfctr.strict_json import digest_of
from tfctr.terminal import logger
from tfctr.toml_files import read_toml, write_toml

if TYPE_CHECKING:
    from tfctr.schema import Schema

FORMAT_VERSION = 1
# The options that only some models take, each with the value that asks nothing of the others.
NETWORK_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(
        [
            "embedding_dim",
            "hidden_units",
            "init_scale",
            "num_buckets",
            "cross_layers",
            "cross_rank",
            "experts",
        ]
    ),
    **{"order": 2, "head": "sum", "dropout": 0, "normalize": False, "stacked": False, "precision": "float32"},
}
_OF_SOME_MODELS = {**NETWORK_OPTIONS, "l2_scaling": "uniform", "solver": "graph"}
# What a solver that takes steps needs, and Gibbs sampling does not.
FOR_STEPS = (
    "l2",
    "linear_l2",
    "l2_scaling",
    "learning_rate",
    "batch_size",
    "optimizer",
    "callbacks",
    "init_scale",
)
PYTHON_ONLY = "Python"  # the section of the options that no command, file or export can hold
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclasses.dataclass(frozen=True)
class Kind:
    """How an option is written, and how its text or Python value becomes the setting."""

    metavar: str
    expected: str
    parse: Callable[[Any], Any]


def _checked(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def split_names(text: str) -> list[str]:
    """The names in an option such as `--keep "site, price"`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def _items(value: Any) -> tuple[Any, ...]:
    return tuple(split_names(value) if isinstance(value, str) else value)


def _whole(least: int) -> Kind:
    return Kind("N", f"a whole number from {least}", lambda v: _checked(int(str(v)), int(str(v)) >= least))


def _number(expected: str, holds: Callable[[float], bool]) -> Kind:
    return Kind("X", expected, lambda v: _checked(x := float(str(v)), math.isfinite(x) and holds(x)))


def _choice(names: Sequence[str] | Registry) -> Kind:
    return Kind(
        "|".join(names),
        f"one of {', '.join(names)}",
        lambda v: _checked(n := v if v in names else v.lower(), n in names),
    )


def _model(value: Any) -> str:
    return (
        ModelFunction(value)
        if callable(value)
        else value
        if is_function(value)
        else _choice(MODELS).parse(value)
    )


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        return _checked(float(str(value)), 0 < value < math.inf)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", value.strip().lower())
    return float(_checked(match, match is not None)[1]) * _SECONDS[match[2]]  # type: ignore[index]


def _assignments(value: Any) -> dict[str, str]:
    pairs = value.items() if isinstance(value, Mapping) else (item.rsplit("=", 1) for item in _items(value))
    return {column_name(name): str(fixed) for name, fixed in pairs}


def _histories(value: Any) -> dict[str, str]:
    """Inference finds a target that is left out."""
    return _assignments(
        value if isinstance(value, Mapping) else [x + "=" * ("=" not in x) for x in _items(value)]
    )


FLAG = Kind("", "true or false", lambda v: _checked(v, isinstance(v, bool)))
DURATION = Kind("TIME", "a length of time such as 90s, 36h or 7d", _seconds)
_COLUMN = Kind("COL", "a column's name", column_name)
_COLUMNS = Kind("COLS", "column names", lambda v: column_names(split_names(v) if isinstance(v, str) else v))
_FOLDER = Kind("DIR", "a path", path_text)
_LOCAL_FOLDER = Kind("DIR", "a local folder", lambda v: _checked(path_text(v), not is_url(v)))
_DATA = Kind("FILE", "data", lambda v: path_text(v) if isinstance(v, os.PathLike | ObjectPath) else v)
_OPTIONS = Kind(
    "OPTIONS", "names of options", lambda v: tuple(n.lstrip("-").replace("-", "_") for n in _items(v))
)
_OPTIMIZER = Kind(
    "", "a Keras optimizer", lambda v: _checked(v, hasattr(v, "apply_gradients") and not callable(v))
)
_CALLBACKS = Kind(
    "", "a list of Keras callbacks", lambda v: tuple(_checked(c, hasattr(c, "on_epoch_end")) for c in v)
)
CLUSTER = Kind(
    "local|ray://HOST:PORT",
    "local or ray://HOST:PORT",
    lambda v: _checked(v, bool(re.fullmatch(r"local|ray://\S+", v))),
)
_TASK = _choice(TASKS)
COUNT = _whole(1)
_UNITS = Kind("N,N,…", "layer widths such as 400,400,400", lambda v: tuple(map(COUNT.parse, _items(v))))
_PENALTY = _number("a number from 0", lambda x: x >= 0)
_DROPOUT = _number("from 0 to below 1", lambda x: 0 <= x < 1)
_SHARE = _number("above 0 and at most 1", lambda x: 0 < x <= 1)


def _option(section: str, kind: Kind, help_text: str, default: Any = None) -> Any:
    metadata = {"section": section, "kind": kind, "help": help_text}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `tfctr train`. One left at None is chosen from the data.

    Examples:
        >>> import tfctr
        >>> settings = tfctr.Settings(label="click", model="fm", embedding_dim=8)
        >>> settings.save("fm.toml")
        >>> tfctr.Settings.of("fm.toml", epochs=3).embedding_dim
        8
    """

    label: str | Sequence[str] | None = _option(
        "Data",
        Kind("COLS", "a column's name, or several", one_or_more_names),
        "The column to predict, or several.",
    )
    schema: str | Schema | None = _option(
        "Data", dataclasses.replace(_DATA, metavar="criteo|avazu|FILE"), "Use this schema; infer none."
    )
    task: str | None = _option(
        "Data",
        dataclasses.replace(
            _TASK, parse=lambda v: ",".join(_checked(t := list(map(_TASK.parse, _items(v))), bool(t)))
        ),
        "What the label is, or each of several. Binary unless the schema says.",
    )
    positive: str | None = _option(
        "Data", Kind("VALUE", "text or a number", value_text), "The label's value for a click, if not 1."
    )
    encoding: str | None = _option(
        "Data", Kind("NAME", "an encoding", str), "The encoding of text files, such as cp1252, if not UTF-8."
    )
    ignore: Sequence[str] = _option("Data", _COLUMNS, "Columns to leave out.", ())
    categorical: Sequence[str] = _option("Data", _COLUMNS, "Columns to treat as ids.", ())
    numeric: Sequence[str] = _option("Data", _COLUMNS, "Columns to treat as numbers.", ())
    multi_valued: Sequence[str] = _option("Data", _COLUMNS, "Columns to treat as lists of ids.", ())
    sequence: Mapping[str, str] = _option(
        "Data",
        Kind("COL=TARGET,…", "pairs such as history=item", _histories),
        "Lists in order of time, each with the candidate's column.",
        {},
    )
    weight: str | None = _option("Data", _COLUMN, "The column of sample weights.")
    trials: str | None = _option("Data", _COLUMN, "The label counts clicks out of this column's impressions.")
    group: str | None = _option("Data", _COLUMN, "Rows that belong together: a request, a query or a user.")
    time: str | None = _option("Data", _COLUMN, "The rows' time. The latest period is used for validation.")
    validation: Any = _option("Data", _DATA, "Validation rows, in place of a share of DATA.")
    test: Any = _option("Data", _DATA, "Rows that are only scored, for the results and the gate.")
    skip_bad_rows: bool = _option("Data", FLAG, "Leave out rows that cannot be read, and count them.", False)
    label_delay: float | None = _option("Data", DURATION, "Leave out rows this close to the latest --time.")
    training_only: Mapping[str, str] = _option(
        "Data",
        Kind("COL=VALUE,…", "pairs such as position=1", _assignments),
        "Learn from these columns, but fix them when serving.",
        {},
    )
    item: str | None = _option(
        "Data", _COLUMN, "Rank from positives alone: sample negatives from this column."
    )
    item_features: Sequence[str] | None = _option(
        "Data", _COLUMNS, "The columns that go with a sampled item."
    )
    negatives: int = _option("Data", COUNT, "Negatives to sample for each positive.", 4)

    model: str | None = _option(
        "Model",
        Kind(
            "NAME|FILE.py:FUNCTION", f"one of {', '.join(MODELS)}, or a function as FILE.py:FUNCTION", _model
        ),
        f"{', '.join(MODELS)}, or your own function from a layout to a Keras model. "
        "Default: the one that validates best, or with --no-search deepfm.",
    )
    embedding_dim: int | None = _option("Model", COUNT, "Factors for each id (and field, in FFM).")
    order: int | None = _option("Model", _whole(2), "FM's highest order of interaction. Default: 2.")
    hidden_units: Sequence[int] | None = _option("Model", _UNITS, "A network's layer widths.")
    head: str | None = _option(
        "Model", _choice(["sum", "concat"]), "How DeepFM joins its parts. Default: sum."
    )
    dropout: float | None = _option("Model", _DROPOUT, "A network's dropout. Default: 0.")
    init_scale: float | None = _option(
        "Model", _PENALTY, "The deviation of the first factors. Default: 0.01."
    )
    normalize: bool | None = _option("Model", FLAG, "Scale FFM's pair terms by 1 / Σx², as libffm does.")
    num_buckets: int | None = _option("Model", COUNT, "The weights that Poly2 hashes its pairs to.")
    cross_layers: int | None = _option("Model", COUNT, "DCN's cross layers. Default: 2.")
    cross_rank: int | None = _option("Model", COUNT, "Their rank. Default: full.")
    stacked: bool | None = _option("Model", FLAG, "Put DCN's network on its cross layers, not beside them.")
    experts: int | None = _option("Model", COUNT, "MMoE's shared networks. Default: 4.")
    trees: bool | None = _option(
        "Model",
        FLAG,
        "Blend in boosted trees if they validate better. Default: where the search chooses the model.",
    )
    numeric_encoding: str | None = _option("Model", _choice(NUMERIC_ENCODINGS), "How numbers are encoded.")
    min_count: int | None = _option("Model", COUNT, "Rarer values share one row.")
    max_vocabulary: int | None = _option("Model", COUNT, "The most values that a column keeps.")
    hash_buckets: int | None = _option("Model", COUNT, "Hash each column's ids into this many rows.")

    epochs: int | None = _option("Training", COUNT, "The most passes over the data.")
    batch_size: int | None = _option("Training", COUNT, "Rows a step, over all devices.")
    learning_rate: float | None = _option("Training", _number("above 0", lambda x: x > 0), "The step size.")
    l2: float | None = _option("Training", _PENALTY, "The penalty on the squares of a table's weights.")
    linear_l2: float | None = _option(
        "Training", _PENALTY, "The penalty for first-order weights, if not --l2."
    )
    l2_scaling: str | None = _option(
        "Training",
        _choice(["uniform", "frequency"]),
        "Whether --l2 grows with the root of an id's frequency.",
    )
    early_stopping: bool = _option("Training", FLAG, "Stop once validation no longer improves.", True)
    search: bool = _option("Training", FLAG, "Search briefly for the model, penalties and rate.", True)
    refit: bool = _option("Training", FLAG, "Learn from the validation share too, at the end.", True)
    solver: str | None = _option(
        "Training",
        _choice(["fused", "graph", "gibbs"]),
        "Fused where it applies, on a CPU. A search tries gibbs.",
    )
    precision: str | None = _option(
        "Training", _choice(["float32", "bfloat16"]), "A network's arithmetic in training."
    )
    seed: int = _option("Training", _whole(0), "The seed of every random choice.", 0)
    threads: int | None = _option("Training", COUNT, "CPU threads. With 1, a run repeats exactly.")
    distribute: bool = _option("Training", FLAG, "Use every GPU, and the workers in TF_CONFIG.", True)

    cluster: str | None = _option("Cluster", CLUSTER, "Read, count, encode and train on this Ray cluster.")
    workers: int | None = _option(
        "Cluster", COUNT, "The cluster's workers to use. Default: one for each GPU, or else each CPU."
    )

    warm_start: str | None = _option("Retraining", _FOLDER, "Continue from this model.")
    unset: Sequence[str] = _option(
        "Retraining", _OPTIONS, "Options that are no longer inherited from the previous model.", ()
    )
    forget_after: float | None = _option(
        "Retraining", DURATION, "Drop values that were not seen for this long."
    )
    negative_rate: float = _option("Retraining", _SHARE, "The share of negatives that DATA kept.", 1.0)
    downsample: float = _option("Retraining", _SHARE, "Train on only this share of DATA's negatives.", 1.0)
    platt: bool = _option("Retraining", FLAG, "Calibrate on the validation rows by Platt scaling.", False)

    output: str | None = _option("Publishing", _FOLDER, "The model's folder, which gets a new version.")
    workdir: str | None = _option(
        "Publishing", _LOCAL_FOLDER, "Where artifacts and reports go. Default: beside --output."
    )
    force: bool = _option("Publishing", FLAG, "Publish even if the gate refuses.", False)
    quantize: str | None = _option(
        "Publishing", _choice(["float16", "int8"]), "Store the tables in fewer bits."
    )
    keep_versions: int | None = _option("Publishing", COUNT, "Delete all but this many versions.")
    tensorboard: str | None = _option("Publishing", _LOCAL_FOLDER, "Write TensorBoard logs here.")

    optimizer: Any = _option(PYTHON_ONLY, _OPTIMIZER, "Each fit trains with a new copy of it.")
    callbacks: Any = _option(
        PYTHON_ONLY, _CALLBACKS, "They follow one fit, with the settings that were chosen."
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, parse_option(field.name, field.metadata["kind"], value))
        self._require_options(self.unset, " to unset")

    @classmethod
    def _require_options(cls, names: Iterable[str], where: str = "") -> None:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in names:
            if name not in known:
                guess = "".join(
                    f' Did you mean "{near}"?' for near in difflib.get_close_matches(name, known, 1)
                )
                raise InputError(f'There is no option "{name}"{where}.{guess}')

    @classmethod
    def of(cls, config: str | os.PathLike[str] | None = None, **options: Any) -> Settings:
        """Settings from a TOML file and from options, which win. An option that is None is not given."""
        stored = {} if config is None else {key.replace("-", "_"): v for key, v in read_toml(config).items()}
        check_format_version(stored.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, str(config))
        cls._require_options(stored, f" in {config}")
        cls._require_options(options)
        stated = {name: value for name, value in options.items() if value is not None}
        if type(stated.get("model")) is str and is_function(stated["model"]):
            stated["model"] = ModelFunction(stated["model"])
        settings = cls(**stored | stated)
        require_named_again(settings.model, f"The model in {config}")
        stored, stated = ({name: getattr(settings, name) for name in names} for names in (stored, stated))
        used = without_unused(stored, stated) | stated
        if unused := {name: value for name, value in stored.items() if name not in used}:
            logger.warning(f"{config}: this model has no use for {as_flags(unused)}.")
        # An option that is set to its default overrides an inherited one too.
        defaults = cls().get_config()
        at_default = [name for name, value in used.items() if _is_default(value, defaults.get(name))]
        used["unset"] = tuple(dict.fromkeys([*settings.unset, *at_default]))
        return cls(**used)

    def get_config(self, *sections: str) -> dict[str, Any]:
        """The options that are set, as plain data. Data held in memory is left out."""
        config = {}
        for field in dataclasses.fields(self):
            value, about = getattr(self, field.name), field.metadata
            in_memory = about["kind"].parse is _DATA.parse and not isinstance(value, str)
            in_memory |= about["section"] == PYTHON_ONLY
            if value is not None and not in_memory and (not sections or about["section"] in sections):
                config[field.name] = value
        return config

    def only(self, *names: str) -> Settings:
        """These options, or sections of them. A component is given only those that its cache key holds."""
        fields = [
            f.name for f in dataclasses.fields(self) if f.name in names or f.metadata["section"] in names
        ]
        return Settings(**{name: getattr(self, name) for name in fields})

    def save(self, path: str | os.PathLike[str]) -> None:
        write_toml(path, {"format_version": FORMAT_VERSION, **self.given})

    @property
    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, as plain data."""
        defaults = Settings().get_config()
        return {name: value for name, value in self.get_config().items() if value != defaults.get(name)}

    @property
    def possible_models(self) -> list[str]:
        """The model that was named, or else the default ones, if they have a use for every option."""
        return [model for model in self._named_or_default_models if not unused_by(model, self.given)]

    @property
    def _named_or_default_models(self) -> Sequence[str]:
        return [self.model] if self.model else [SAMPLED_MODEL] if self.solver == "gibbs" else DEFAULT_MODELS

    def check_all_are_used(self) -> None:
        """Refuse an option that the run would ignore."""
        given = self.given
        if self.workers and not self.cluster:
            raise InputError("--workers needs --cluster.")
        if self.forget_after and not self.warm_start:
            raise InputError("--forget-after needs --warm-start.")
        if not self.item and (
            for_items := [name for name in ("item_features", "negatives") if name in given]
        ):
            raise InputError(f"{flag(for_items[0])} needs --item.")
        if not self.possible_models:
            name = unused_by(model := self._named_or_default_models[-1], given)[0]
            takers = " or ".join(other for other, options in MODEL_OPTIONS.items() if name in options)
            raise InputError(
                f"{as_flags({name: given[name]})} needs --model {takers}, and the model is {model}."
                + f' To take it, {model} needs a parameter "{name}".'
                * (is_function(model) and name in NETWORK_OPTIONS)
            )
        if (
            self.solver == "gibbs"
            and not self.warm_start
            and (stepping := [n for n in FOR_STEPS if getattr(self, n) not in (None, ())])
        ):
            raise InputError(
                f"--solver gibbs has no use for {flag(stepping[0])}: it has no steps and no fixed penalty."
            )
        if (self.batch_size or self.optimizer or self.callbacks) and (
            self.solver == "fused" or self.l2_scaling == "frequency"
        ):
            name = "--batch-size" if self.batch_size else "optimizer" if self.optimizer else "callbacks"
            raise InputError(f"{name} needs --solver graph: the fused solver takes one row at a time.")

    @property
    def work_folder(self) -> Path:
        """Never inside the output, which gets copied to servers: artifacts hold the training rows."""
        output = as_path(self.output or "").resolve()
        if is_url(output) and not self.workdir:
            return Path(".tfctr", f"{output.name}-{digest_of(str(output))[:8]}").resolve()
        return Path(self.workdir) if self.workdir else output.parent / ".tfctr" / output.name


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(default, bool | int | float) and value == default


def unused_by(model: str, options: Mapping[str, Any]) -> list[str]:
    """The options that this model has no use for."""
    asked = (name for name, harmless in _OF_SOME_MODELS.items() if options.get(name) not in (None, harmless))
    return [name for name in asked if name not in options_of_model(model)]


def without_unused(options: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """Stored `options`, less those that lose their use once the `stated` ones override them."""
    merged = {**options, **stated}
    unused = unused_by(merged["model"], merged) if merged.get("model") else []
    if merged.get("batch_size") and (
        merged.get("solver") == "fused" or merged.get("l2_scaling") == "frequency"
    ):
        unused += ["solver", "l2_scaling"] if "batch_size" in stated else ["batch_size"]
    if merged.get("solver") == "gibbs" and any(merged.get(name) is not None for name in FOR_STEPS):
        unused += FOR_STEPS if "solver" in stated else ["solver"]
    if stated.get("solver") == "graph":
        unused.append("l2_scaling")
    return {name: value for name, value in options.items() if name not in unused}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_flags(options: Mapping[str, Any]) -> str:
    """Options as they are typed.

    >>> as_flags({"label_delay": 129600.0, "search": False, "hidden_units": [64, 32]})
    '--label-delay 36h --no-search --hidden-units 64,32'
    """
    kinds = {field.name: field.metadata["kind"] for field in dataclasses.fields(Settings)}

    def typed(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return flag(name if value else f"no_{name}")
        if kinds.get(name) is DURATION:
            unit = next((unit for unit in "dhm" if not value % _SECONDS[unit]), "s")
            value = f"{value / _SECONDS[unit]:g}{unit}"
        elif isinstance(value, Mapping):
            value = ",".join(f"{key}={item}" for key, item in value.items())
        elif isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        return f"{flag(name)} {shlex.quote(str(value))}"

    return " ".join(typed(name, value) for name, value in options.items())


def parse_option(name: str, kind: Kind, value: Any) -> Any:
    try:
        return kind.parse(value)
    except (ValueError, TypeError, AttributeError):
        if name == "model" and hasattr(value, "weights"):
            raise InputError(
                "model must be a function from a layout to a new Keras model, and not a model."
            ) from None
        shown = name if kind in (_OPTIMIZER, _CALLBACKS) else flag(name)
        raise InputError(f"{shown} must be {kind.expected}, not {value!r}.") from None
