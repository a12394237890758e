"""`tfctr.train`: check what can be checked in a moment, then start TensorFlow and run the components."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfctr import terminal
from tfctr.errors import InputError
from tfctr.machine import start_tensorflow
from tfctr.pipeline.artifacts import Store
from tfctr.pipeline.cluster import find_cluster, worker_number
from tfctr.pipeline.job import Job, Result
from tfctr.pipeline.published import Published
from tfctr.pipeline.schema_gen import schema_gen, schema_table
from tfctr.pipeline.sources import Source, open_sources
from tfctr.preprocessing.inference import Inference
from tfctr.serving.folders import is_version
from tfctr.settings import Settings
from tfctr.terminal import logger


def train(data: Any, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Result:
    """Train a model on anything that `tfctr.data.read` takes, and publish it as the next version in `output`.

    The options are those of `tfctr train`, as listed in `Settings`. Raises `InputError` for bad data or
    options, and `GateError` when the model is not published.
    """
    return run(data, Settings.of(config, **options))


def run(data: Any, settings: Settings) -> Result:
    if not settings.output:
        raise InputError("Name the model's folder with --output, such as saved_models/clicks.")
    if Path(settings.output).is_file() or is_version(Path(settings.output)):
        raise InputError(
            f"--output must be a model folder, which holds versions. {settings.output} is not one."
        )
    with terminal.messages_shown():
        if settings.distribute and (worker := worker_number()):
            settings = dataclasses.replace(settings, workdir=str(settings.work_folder / f"worker-{worker}"))
        store = Store(settings.work_folder)
        with store.locked():
            job = open_job(data, settings, store)
            if job.start and "data" not in job.sources:
                logger.info(
                    f"{job.start.version} has already learnt all of these files, so nothing is published."
                )
                return Result(job.start.version, job.schema, settings, is_new=False)
            from tfctr.pipeline.components import run_components

            return run_components(job)


def open_job(data: Any, settings: Settings, store: Store) -> Job:
    """Its sources have no "data" if the model to continue from has learnt every file."""
    published = Published.newest_in(settings.output) if settings.output else None
    start = _model_to_continue(settings, published)
    kept = start or published
    with store.timed("SchemaGen"):
        found = schema_gen(data, settings, kept.schema if kept else None)
        sources = open_sources(data, found.schema, settings)
    _show_schema(found, settings, kept)
    if start and (unlearnt := _unlearnt(sources.pop("data"), start, settings)):
        sources["data"] = unlearnt
    if settings.threads:
        pa.set_cpu_count(settings.threads)
    start_tensorflow(settings.threads)
    return Job(settings, found.schema, sources, published, start, store, find_cluster(settings.distribute))


def _model_to_continue(settings: Settings, published: Published | None) -> Published | None:
    if not settings.warm_start:
        return None
    if not settings.output or Path(settings.warm_start).resolve() != Path(settings.output).resolve():
        return Published(settings.warm_start)
    if published is None:  # A daily job's first day.
        logger.info(f"{settings.output} has no model to continue from yet, so this run starts afresh.")
    return published


def _unlearnt(source: Source, start: Published, settings: Settings) -> Source | None:
    rest = source.without(start.learnt_digests, settings.skip_bad_rows)
    if left_out := len(source.digests) - len(rest.digests if rest else ()):
        logger.info(f"Left out {left_out} file(s) already learnt.")
    return rest


def _show_schema(found: Inference, settings: Settings, kept: Published | None) -> None:
    found.schema.save(file := settings.work_folder / "schema.toml")
    origin = f", kept from {kept.version}" if kept and settings.schema is None else ""
    logger.info(f"Schema{origin} (to change it, edit a copy of {file} and pass it as --schema):")
    logger.info(schema_table(found.columns))
