"""The options of `tfctr.train` that an estimator takes. options.pyi lists them for editors."""

import dataclasses

from tfctr.option_docs import arguments_section, parameters

_OTHERS = (
    *("ignore", "categorical", "numeric", "multi_valued", "sequence", "group", "time", "training_only"),
    *("negative_rate", "downsample", "platt", "optimizer", "callbacks"),
)
OPTIONS = parameters(lambda name, section: section in ("Model", "Training") or name in _OTHERS)
# scikit-learn wants no mutable default.
OPTIONS = [
    option.replace(default=None, annotation=f"{option.annotation} | None") if option.default == {} else option
    for option in OPTIONS
]
Options = dataclasses.make_dataclass(
    "Options",
    [*((option.name, option.annotation, option.default) for option in OPTIONS), ("verbose", "bool", False)],
    kw_only=True,
    repr=False,
    eq=False,
)
Options.__init__.__qualname__ = "estimator"  # as it is named in a TypeError
Options.__init__.__doc__ = f"""An option that is None is chosen from the data.

Args:
{arguments_section(OPTIONS)}
    verbose: Print the progress and the warnings.
"""
