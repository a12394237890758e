# Written by tests/write_stubs.py.
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

OPTIONS: list[Parameter]

class Options:
    ignore: Sequence[str | int]
    categorical: Sequence[str | int]
    numeric: Sequence[str | int]
    multi_valued: Sequence[str | int]
    sequence: Mapping[str, str] | Sequence[str] | None
    group: str | None
    time: str | None
    training_only: Mapping[str, Any] | Sequence[str] | None
    model: str | Callable[..., Any] | None
    embedding_dim: int | None
    order: int | None
    hidden_units: Sequence[int] | str | None
    head: str | None
    dropout: float | None
    init_scale: float | None
    normalize: bool | None
    num_buckets: int | None
    cross_layers: int | None
    cross_rank: int | None
    stacked: bool | None
    experts: int | None
    trees: bool | None
    numeric_encoding: str | None
    min_count: int | None
    max_vocabulary: int | None
    hash_buckets: int | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    l2: float | None
    linear_l2: float | None
    l2_scaling: str | None
    early_stopping: bool
    search: bool
    refit: bool
    solver: str | None
    precision: str | None
    seed: int
    threads: int | None
    distribute: bool
    negative_rate: float
    downsample: float
    platt: bool
    optimizer: Any
    callbacks: Any
    verbose: bool
    def __init__(
        self,
        *,
        ignore: Sequence[str | int] = (),
        categorical: Sequence[str | int] = (),
        numeric: Sequence[str | int] = (),
        multi_valued: Sequence[str | int] = (),
        sequence: Mapping[str, str] | Sequence[str] | None = None,
        group: str | None = None,
        time: str | None = None,
        training_only: Mapping[str, Any] | Sequence[str] | None = None,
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
        negative_rate: float = 1.0,
        downsample: float = 1.0,
        platt: bool = False,
        optimizer: Any = None,
        callbacks: Any = None,
        verbose: bool = False,
    ) -> None:
        """An option that is None is chosen from the data.

        Args:
            ignore: Columns to leave out.
            categorical: Columns to treat as ids.
            numeric: Columns to treat as numbers.
            multi_valued: Columns to treat as lists of ids.
            sequence: Lists in order of time, each with the candidate's column.
            group: Rows that belong together: a request, a query or a user.
            time: The rows' time. The latest period is used for validation.
            training_only: Learn from these columns, but fix them when serving.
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
            negative_rate: The share of negatives that DATA kept.
            downsample: Train on only this share of DATA's negatives.
            platt: Calibrate on the validation rows by Platt scaling.
            optimizer: Each fit trains with a new copy of it.
            callbacks: They follow one fit, with the settings that were chosen.
            verbose: Print the progress and the warnings.
        """
