"""Time exports in TensorFlow's C++ runtime, in a process that never imports TensorFlow.

Prints p50 and p99 for 1, 100 and 1,000 raw Criteo-shaped rows; one row beside DeepCTR's export; `rank`
beside full rows; what int8 saves on disk and in memory; and the export of a very large vocabulary.
A timed call starts from ready input tensors, so it leaves out the network and the parsing of a request.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

import tfctr
from tfctr.data import presets, synthetic
from tfctr.saved_model.runtime import Session
from tfctr.serving.columns import Columns, read_columns

Case = tuple[Path, str, list[Columns]]  # a version, a signature, and requests that are sent in turn

_HERE = Path(__file__).parent
_MODELS = ("DeepFM", "FM", "FFM")
_ROUNDS = 10
_REQUESTS = 20  # Sending one request again and again would find every table row in the cache.
_CANDIDATES = 500


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_cases(cases: Mapping[str, Case], seconds: float, threads: int) -> dict[str, np.ndarray]:
    """Each case's p50 and p99 in milliseconds. The cases take turns, so that they share any noise."""
    os.environ.update(TF_NUM_INTEROP_THREADS=str(threads), TF_NUM_INTRAOP_THREADS=str(threads))
    sessions = {version: Session(version) for version in {case[0] for case in cases.values()}}
    samples: dict[str, list[float]] = {name: [] for name in cases}
    with contextlib.ExitStack() as stack:
        calls = {
            name: itertools.cycle([stack.enter_context(sessions[v].prepared(signature, r)) for r in requests])
            for name, (v, signature, requests) in cases.items()
        }
        for _ in range(_ROUNDS):
            for name, in_turn in calls.items():
                next(in_turn)()  # The very first call builds the graph.
                end = time.perf_counter() + seconds / _ROUNDS
                while (start := time.perf_counter()) < end:
                    next(in_turn)()
                    samples[name].append(time.perf_counter() - start)
    return {name: 1000 * np.percentile(times, [50, 99]) for name, times in samples.items()}


def served_bytes(small: Case, case: Case) -> int:
    """What loading and calling a model adds to a process that already serves a small one."""
    Session(small[0]).run(small[1], *small[2])
    before = psutil.Process().memory_info().rss
    Session(case[0]).run(case[1], *case[2])
    return psutil.Process().memory_info().rss - before


def requests(columns: Columns, rows: int, shared: Sequence[str] = ()) -> list[Columns]:
    return [
        {name: values[start : start + (1 if name in shared else rows)] for name, values in columns.items()}
        for start in range(0, _REQUESTS * rows, rows)
    ]


def latency(folder: Path, rows: int, seconds: float, peer_python: Path) -> None:
    log = synthetic.write_criteo(folder / "log.tsv", max(rows, 1000 * _REQUESTS))
    encoder = tfctr.FeatureEncoder(presets.CRITEO)
    encoder.adapt(tfctr.data.read(log, presets.CRITEO))
    columns = read_columns(log, presets.CRITEO, limit=1000 * _REQUESTS)
    shared = list(columns)[1::2]
    cases: dict[str, Case] = {}
    for name in _MODELS:
        version = tfctr.export(getattr(tfctr, name)(encoder.layout), encoder, folder / name)
        for count in (1, 100, _CANDIDATES, 1000):
            cases[f"{name}, batch {count}"] = version, "serving_default", requests(columns, count)
        cases[f"{name}, rank"] = version, "rank", requests(columns, _CANDIDATES, shared)
    if peer_python.exists():
        sizes, peer = encoder.layout.sizes, folder / "DeepCTR"
        command = [peer_python, _HERE / "peers" / "deepctr_export.py", peer, *map(str, sizes)]
        subprocess.run(command, check=True, capture_output=True)
        ids = encoder(columns)["ids"].numpy()
        ready = {f"f{i}": ids[:, i : i + 1] for i in range(len(sizes))}
        for count in (1, 100, 1000):
            cases[f"DeepCTR DeepFM from ids, batch {count}"] = (
                peer,
                "serving_default",
                requests(ready, count),
            )
    else:
        print(f"There is no {peer_python}, so DeepCTR is left out.")

    print(f"{encoder.layout}; rank has {_CANDIDATES} candidates and {len(shared)} shared columns")
    for threads, title in [(0, "All cores for a request (the default)"), (1, "One core for a request")]:
        print(f"\n{title}")
        print_times(in_fresh_process(time_cases, cases, seconds, threads))


def print_times(times: Mapping[str, np.ndarray]) -> None:
    for name, (median, tail) in times.items():
        print(f"{name:38} p50 {median:7.3f} ms   p99 {tail:7.3f} ms")
    if (peer := times.get("DeepCTR DeepFM from ids, batch 1")) is not None:
        print(f"One row: DeepFM takes {times['DeepFM, batch 1'][0] / peer[0]:.2f} of DeepCTR's time")
    for name in _MODELS:
        ratio = times[f"{name}, batch {_CANDIDATES}"][0] / times[f"{name}, rank"][0]
        print(f"{name}: rank is {ratio:.2f} times as fast as full rows")


def quantization(folder: Path, table_rows: int) -> None:
    """Ids are hashed, so that there is no vocabulary beside the tables."""

    def exported(buckets: int, kind: str | None) -> Case:
        schema = tfctr.Schema(features=[tfctr.Categorical("id", hash_buckets=buckets)])
        encoder = tfctr.FeatureEncoder(schema)
        encoder.adapt(tfctr.data.read({"id": ["a"]}, schema))
        version = tfctr.export(tfctr.FM(encoder.layout, 16), encoder, folder / "hashed", quantize=kind)
        return version, "serving_default", [{"id": np.array(["a"], object)}]

    small, sizes = exported(10, "int8"), {}
    for kind in (None, "float16", "int8"):
        case = exported(table_rows, kind)
        disk = sum(file.stat().st_size for file in (case[0] / "variables").iterdir())
        sizes[kind] = np.array([disk, in_fresh_process(served_bytes, small, case)])
        (disk, memory), gain = sizes[kind] / 1e6, sizes[None] / sizes[kind]
        print(
            f"FM, k=16, {table_rows:,} ids, {kind or 'float32':8} disk {disk:6.1f} MB ({gain[0]:.2f}x)"
            f"   memory {memory:6.1f} MB ({gain[1]:.2f}x)"
        )


def large_vocabulary(folder: Path, entries: int) -> None:
    schema = tfctr.Schema(features=[tfctr.Categorical("id", min_count=1, max_size=entries)])
    ids = pa.array(np.arange(entries)).cast(pa.string())
    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt(tfctr.data.read(pa.table({"id": ids}), schema))
    model = tfctr.FM(encoder.layout, 4)
    model.linear_embedding.table.assign(np.random.default_rng(0).random((entries + 2, 1), np.float32))
    start = time.perf_counter()
    version = tfctr.export(model, encoder, folder / "large")
    print(
        f"{len(encoder.vocabulary('id')):,} vocabulary entries: exported, loaded and checked in "
        f"{time.perf_counter() - start:.1f} s; saved_model.pb is "
        f"{(version / 'saved_model.pb').stat().st_size / 1e6:.2f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["latency", "quantization", "vocabulary"])
    parser.add_argument("--seconds", type=float, default=1.5, help="spent timing each case")
    parser.add_argument("--rows", type=int, default=400_000, help="in the log that the encoder learns from")
    parser.add_argument("--table-rows", type=int, default=5_000_000, help="in the quantized table")
    parser.add_argument("--entries", type=int, default=10_000_000, help="in the large vocabulary")
    parser.add_argument("--peer-python", type=Path, default=_HERE.parent / ".venv-peers" / "bin" / "python")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        if options.only in (None, "latency"):
            latency(Path(folder), options.rows, options.seconds, options.peer_python)
        if options.only in (None, "quantization"):
            quantization(Path(folder), options.table_rows)
        if options.only in (None, "vocabulary"):
            large_vocabulary(Path(folder), options.entries)


if __name__ == "__main__":
    main()
