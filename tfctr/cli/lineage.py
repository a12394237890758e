"""What `tfctr versions` shows of a model folder's lineage, and changes in it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfctr.cli.printing import print_json, print_table
from tfctr.errors import InputError
from tfctr.names import shorten
from tfctr.pipeline.set_aside import names_of
from tfctr.serving import deployment
from tfctr.serving.folders import list_versions
from tfctr.serving.lineage import Entry, Lineage, changing_lineage, read_lineage
from tfctr.settings import as_flags
from tfctr.terminal import SAMPLED, logger, measure_name

_MAIN_MEASURES = ("auc", "log_loss", "rmse", "ndcg@10")
_HEADERS = "version", "published (UTC)", "model", "tables", "new data", "scores", "gate", "notes", "labels"


def print_lineage(folder: Path, json: bool) -> None:
    lineage, labels = read_lineage(folder), deployment.read_labels(folder)
    entries = {int(version.name): lineage.entry_of(version) for version in list_versions(folder)}
    if json:
        rolled_back = [entry.number for entry in lineage.rolled_back]
        versions = [dataclasses.asdict(entry) for entry in entries.values() if entry]
        aside = [
            {"files": [p.name for p in a.parts], "reason": a.reason, "date": a.date}
            for a in lineage.set_aside
        ]
        print_json({"versions": versions, "labels": labels, "rolled_back": rolled_back, "set_aside": aside})
        return
    rows = []
    for number, entry in entries.items():
        named = ", ".join(name for name, labelled in labels.items() if labelled == number)
        unknown = ["", "", "", "", "", "", "damaged, or not exported by tfctr"]
        rows.append([number, *(_described(entry, lineage) if entry else unknown), named])
    print_table(_HEADERS, rows)
    if lineage.served and lineage.served.options:
        print(f"\nA retrain inherits: {as_flags(lineage.served.options)}")
    if lineage.set_aside:
        print("\nSet aside (--readmit FILE takes one back):")
    for one in lineage.set_aside:
        print(
            f"  {_minute(one.date)}  {', '.join(shorten(part.name, 200) for part in one.parts)}: {one.reason}"
        )


def readmit_files(folder: Path, names: Sequence[str]) -> None:
    with changing_lineage(folder) as lineage:
        parts = [part for aside in lineage.set_aside for part in aside.parts]
        for name in names:
            found = [
                part
                for part in parts
                if f"/{name}".endswith(f"/{part.name}") or part.name.startswith(f"{name}/")
            ]
            if not found:
                aside = names_of([part.name for part in parts]) or "none"
                raise InputError(f"{name} is not set aside. The files that are: {aside}.")
            lineage.readmit(found)
            for start, stop in (part.new for part in found if part.new):
                logger.warning(
                    f"Only rows {start + 1:,} to {stop:,} of {name} were set aside. A warm start that has "
                    "since trained on the rest of that file needs them as a file of their own."
                )


def _described(entry: Entry, lineage: Lineage) -> list[str]:
    notes = ["served"] * (entry is lineage.served) + ["rolled back"] * (entry in lineage.rolled_back)
    if entry.rollback_of:
        same = [other.number for other in lineage.versions if other.export_id == entry.export_id]
        notes.append(f"rollback of {entry.rollback_of}" + f" to {same[0]}" * (same[0] != entry.number))
    data = shorten(names_of([part.name for part in entry.parts]), 80)
    verdict = entry.verdict.partition(".")[0]
    return [
        _minute(entry.published),
        entry.model,
        entry.tables,
        data,
        _scores(entry.scores),
        verdict,
        ", ".join(notes),
    ]


def _scores(scores: dict[str, Any]) -> str:
    rows = next((name for name in ("test", "validation", "held out") if name in scores), None)
    if rows is None:
        return ""
    found = {
        k: x for k, x in scores[rows].items() if k.rpartition("/")[2] in _MAIN_MEASURES and x is not None
    }
    measures = (f"{measure_name(key, SAMPLED in scores[rows])} {value:.4f}" for key, value in found.items())
    return f"{', '.join(measures)} ({scores[rows]['rows']:,} {rows} rows)"


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
