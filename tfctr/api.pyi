# Written by tests/write_stubs.py.
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from tfctr.pipeline.job import Result
from tfctr.schema import Schema

def train(
    data: Any,
    *,
    config: str | PathLike[str] | None = None,
    label: str | int | Sequence[str] | None = None,
    schema: str | PathLike[str] | Schema | None = None,
    task: str | Sequence[str] | None = None,
    positive: str | float | None = None,
    encoding: str | None = None,
    ignore: Sequence[str | int] = (),
    categorical: Sequence[str | int] = (),
    numeric: Sequence[str | int] = (),
    multi_valued: Sequence[str | int] = (),
    sequence: Mapping[str, str] | Sequence[str] = {},
    weight: str | None = None,
    trials: str | None = None,
    group: str | None = None,
    time: str | None = None,
    validation: Any = None,
    test: Any = None,
    skip_bad_rows: bool = False,
    label_delay: float | str | None = None,
    training_only: Mapping[str, Any] | Sequence[str] = {},
    item: str | None = None,
    item_features: Sequence[str] | None = None,
    negatives: int = 4,
    model: str | Callable[..., Any] | None = None,
    embedding_dim: int | None = None,
    order: int | None = None,
    hidden_units: Sequence[int] | str | None = None,
    head: str | None = None,
    dropout: float | None = None,
    init_scale: float | None = None,
    normalize: bool | None = None,
    num_buckets: int | None = None,
    cross_layers: int | None = None,
    cross_rank: int | None = None,
    stacked: bool | None = None,
    experts: int | None = None,
    trees: bool | None = None,
    numeric_encoding: str | None = None,
    min_count: int | None = None,
    max_vocabulary: int | None = None,
    hash_buckets: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    l2: float | None = None,
    linear_l2: float | None = None,
    l2_scaling: str | None = None,
    early_stopping: bool = True,
    search: bool = True,
    refit: bool = True,
    solver: str | None = None,
    precision: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    distribute: bool = True,
    cluster: str | None = None,
    workers: int | None = None,
    warm_start: str | PathLike[str] | None = None,
    unset: Sequence[str] = (),
    forget_after: float | str | None = None,
    negative_rate: float = 1.0,
    downsample: float = 1.0,
    platt: bool = False,
    output: str | PathLike[str] | None = None,
    workdir: str | PathLike[str] | None = None,
    force: bool = False,
    quantize: str | None = None,
    keep_versions: int | None = None,
    tensorboard: str | PathLike[str] | None = None,
    optimizer: Any = None,
    callbacks: Any = None,
) -> Result:
    """Train a model on a log, and publish it as the next version in `output`.

    With no `output`, nothing is exported and no file is left. The leak check and the gate then only warn,
    and the result's `predict` uses the model in memory. An option that is None is chosen from the data.

    Args:
        data: Anything that `tfctr.data.read` takes: a path, a glob, an address or a DataFrame.
        config: A TOML file of options. Those that are given directly override it.
        label: The column to predict, or several.
        schema: Use this schema; infer none.
        task: What the label is, or each of several. Binary unless the schema says. It is one of binary,
            regression, ranking, multiclass.
        positive: The label's value for a click, if not 1.
        encoding: The encoding of text files, such as cp1252, if not UTF-8.
        ignore: Columns to leave out.
        categorical: Columns to treat as ids.
        numeric: Columns to treat as numbers.
        multi_valued: Columns to treat as lists of ids.
        sequence: Lists in order of time, each with the candidate's column.
        weight: The column of sample weights.
        trials: The label counts clicks out of this column's impressions.
        group: Rows that belong together: a request, a query or a user.
        time: The rows' time. The latest period is used for validation.
        validation: Validation rows, in place of a share of DATA.
        test: Rows that are only scored, for the results and the gate.
        skip_bad_rows: Leave out rows that cannot be read, and count them.
        label_delay: Leave out rows this close to the latest time.
        training_only: Learn from these columns, but fix them when serving.
        item: Rank from positives alone: sample negatives from this column.
        item_features: The columns that go with a sampled item.
        negatives: Negatives to sample for each positive.
        model: deepfm, fm, ffm, fwfm, dcn, finalmlp, din, mmoe, linear, poly2, or your own function from
            a layout to a Keras model. Default: the one that validates best, or with search=False
            deepfm.
        embedding_dim: Factors for each id (and field, in FFM).
        order: FM's highest order of interaction. Default: 2.
        hidden_units: A network's layer widths.
        head: How DeepFM joins its parts. Default: sum. It is one of sum, concat.
        dropout: A network's dropout. Default: 0.
        init_scale: The deviation of the first factors. Default: 0.01.
        normalize: Scale FFM's pair terms by 1 / Σx², as libffm does.
        num_buckets: The weights that Poly2 hashes its pairs to.
        cross_layers: DCN's cross layers. Default: 2.
        cross_rank: Their rank. Default: full.
        stacked: Put DCN's network on its cross layers, not beside them.
        experts: MMoE's shared networks. Default: 4.
        trees: Blend in boosted trees if they validate better. Default: where the search chooses the
            model.
        numeric_encoding: How numbers are encoded. It is one of quantile, log_square, piecewise, value.
        min_count: Rarer values share one row.
        max_vocabulary: The most values that a column keeps.
        hash_buckets: Hash each column's ids into this many rows.
        epochs: The most passes over the data.
        batch_size: Rows a step, over all devices.
        learning_rate: The step size.
        l2: The penalty on the squares of a table's weights.
        linear_l2: The penalty for first-order weights, if not l2.
        l2_scaling: Whether l2 grows with the root of an id's frequency. It is one of uniform,
            frequency.
        early_stopping: Stop once validation no longer improves.
        search: Search briefly for the model, penalties and rate.
        refit: Learn from the validation share too, at the end.
        solver: Fused where it applies, on a CPU. A search tries gibbs. It is one of fused, graph,
            gibbs.
        precision: A network's arithmetic in training. It is one of float32, bfloat16.
        seed: The seed of every random choice.
        threads: CPU threads. With 1, a run repeats exactly.
        distribute: Use every GPU, and the workers in TF_CONFIG.
        cluster: Read, count, encode and train on this Ray cluster.
        workers: The cluster's workers to use. Default: one for each GPU, or else each CPU.
        warm_start: Continue from this model.
        unset: Options that are no longer inherited from the previous model.
        forget_after: Drop values that were not seen for this long.
        negative_rate: The share of negatives that DATA kept.
        downsample: Train on only this share of DATA's negatives.
        platt: Calibrate on the validation rows by Platt scaling.
        output: The model's folder, which gets a new version.
        workdir: Where artifacts and reports go. Default: beside output.
        force: Publish even if the gate refuses.
        quantize: Store the tables in fewer bits. It is one of float16, int8.
        keep_versions: Delete all but this many versions.
        tensorboard: Write TensorBoard logs here.
        optimizer: Each fit trains with a new copy of it.
        callbacks: They follow one fit, with the settings that were chosen.

    Raises:
        InputError: For bad data or options.
        GateError: If a model was trained, and not published.

    Examples:
        >>> log = {"site": ["news", "games"] * 20, "click": [1, 0, 1, 1] * 10}
        >>> result = train(log, label="click", model="linear")
        >>> result.predict({"site": ["news"]}).shape
        (1,)
    """
