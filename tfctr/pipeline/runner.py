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
from tfctr.pipeline.sources import Source, scoring_schema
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
                return Result(job.start.version, job.schema, settings)
            from tfctr.pipeline.components import run_components

            return run_components(job)


def open_job(data: Any, settings: Settings, store: Store) -> Job:
    published = Published.newest_in(settings.output) if settings.output else None
    start = None
    if (
        settings.warm_start
        and settings.output
        and Path(settings.warm_start).resolve() == Path(settings.output).resolve()
    ):
        start = published
        if start is None:  # A daily job's first day.
            logger.info(f"{settings.output} has no model to continue from yet, so this run starts afresh.")
    elif settings.warm_start:
        start = Published(settings.warm_start)
    with store.timed("SchemaGen"):
        kept = start or published
        found = schema_gen(data, settings, kept.schema if kept else None)
        sources = {"data": Source.open(data, found.schema, settings.skip_bad_rows)}
        for name, source in {"validation": settings.validation, "test": settings.test}.items():
            if source is not None:
                schema = scoring_schema(source, found.schema, settings.skip_bad_rows)
                sources[name] = Source.open(source, schema, settings.skip_bad_rows)
    found.schema.save(schema_file := settings.work_folder / "schema.toml")
    origin = f", kept from {kept.version}" if kept and settings.schema is None else ""
    logger.info(f"Schema{origin} (to change it, edit a copy of {schema_file} and pass it as --schema):")
    logger.info(schema_table(found.columns))
    if start:
        whole = sources.pop("data")
        if new := whole.without({file["digest"] for file in start.learnt_files}, settings.skip_bad_rows):
            sources["data"] = new
        if new is not whole:
            logger.info(
                f"Left out {len(whole.digests) - len(new.digests if new else ())} file(s) already learnt."
            )
    if settings.threads:
        pa.set_cpu_count(settings.threads)
    start_tensorflow(settings.threads)
    return Job(settings, found.schema, sources, published, start, store, find_cluster(settings.distribute))
