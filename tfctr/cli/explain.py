"""`tfctr explain`"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfctr import terminal
from tfctr.cli.options import Data, Encoding, Json, Model, Positive, SkipBadRows
from tfctr.cli.printing import print_json, print_table

if TYPE_CHECKING:
    from tfctr.explain import Summary


def explain(
    model: Model,
    data: Data,
    row: Annotated[int, typer.Option(metavar="N", min=1, help="The row whose score is split, from 1.")] = 1,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write every row's parts to a .csv or .parquet file.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many pairs and parts to show.")] = 10,
    sample: Annotated[
        int, typer.Option(metavar="N", min=2, help="The most rows that importance and pairs are measured on.")
    ] = 20_000,
    label: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Of several labels or classes, the one to explain. Default: the first."
        ),
    ] = None,
    json: Json = False,
    skip_bad_rows: SkipBadRows = False,
    encoding: Encoding = None,
    positive: Positive = None,
) -> None:
    """Show which columns and pairs matter over a file, and the parts of a row's score."""
    from tfctr.evaluation.exports import explain_export

    found, split = explain_export(
        model, data, row, sample, output, skip_bad_rows, label, encoding=encoding, positive=positive
    )
    if json:
        print_json({**dataclasses.asdict(found), "row": split})
    else:
        if "label" in split:
            given = f' The parts are of its score given "{split["given"]}".' if split["given"] else ""
            print(f'For "{split["label"]}" (--label chooses another).{given}')
        _print_summary(found, top)
        _print_row(split, top)


def _print_summary(found: Summary, top: int) -> None:
    print(f"Over {found.sampled:,} of {found.rows:,} rows:\n")
    if found.importance is None:
        terminal.logger.info("The data has no labels, so there is no permutation importance.")
    else:
        rises = [(name, f"{rise:+.5f}") for name, rise in found.importance.items()]
        print_table(["column", f"rise in {found.loss} when shuffled"], rises)
        print()
    if found.pairs:
        pairs = [(field, other, f"{strength:.5f}") for field, other, strength in found.pairs[:top]]
        print_table(["field", "paired with", "standard deviation of the term"], pairs)
        print()


def _print_row(split: dict[str, Any], top: int) -> None:
    print(f"Row {split['number']:,}: prediction {split['prediction']:.5f}")
    if "parts" not in split:
        return
    parts = sorted(split["parts"], key=lambda part: -abs(part["contribution"]))
    lines = [(p["part"], p["field"] or "", p["other_field"] or "", p["contribution"]) for p in parts[:top]]
    if rest := parts[top:]:
        lines.append((f"{len(rest):,} smaller", "", "", sum(part["contribution"] for part in rest)))
    lines.append(("score", "", "", split["score"]))
    print()
    print_table(
        ["part", "field", "paired with", "contribution"], [(*line[:3], f"{line[3]:+.5f}") for line in lines]
    )
