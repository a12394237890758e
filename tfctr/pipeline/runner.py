"""`tfctr.train`: check what can be checked in a moment, then start TensorFlow and run the components."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfctr import terminal
from tfctr.data.formats.memory import collected
from tfctr.data.presets import load_schema
from tfctr.distributed.workers import connected
from tfctr.errors import InputError
from tfctr.machine import start_tensorflow
from tfctr.pipeline.artifacts import Store
from tfctr.pipeline.components.schema_gen import describe_labels, new_columns, schema_gen, schema_table
from tfctr.pipeline.inheritance import inherit
from tfctr.pipeline.job import Job, Result
from tfctr.pipeline.sources import open_sources
from tfctr.pipeline.work_folder import claim_work_folder
from tfctr.preprocessing.inference import Inference
from tfctr.saved_model.published import Published
from tfctr.serving.lineage import Lineage, options_of, read_lineage
from tfctr.serving.versions import check_publishable
from tfctr.settings import Settings
from tfctr.storage.paths import as_path
from tfctr.storage.reading import keeping_edges
from tfctr.strict_json import digest_of
from tfctr.terminal import logger
from tfctr.training.cluster import Cluster, find_cluster, worker_number


def run(data: Any, settings: Settings) -> Result:
    with terminal.messages_shown(), contextlib.ExitStack() as stack:
        data = collected(data)
        worker = settings.distribute and worker_number()
        if settings.cluster and worker_number() is not None and settings.distribute:
            raise InputError("--cluster starts its own workers, so it cannot be used beside TF_CONFIG.")
        if settings.output and not worker:  # Only the chief publishes.
            check_publishable(settings.output, settings.keep_versions)
        if settings.output or settings.workdir:
            folder = claim_work_folder(settings) / (f"worker-{worker}" if worker else "")
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfctr-")))
        stack.enter_context((store := Store(folder)).locked())
        with keeping_edges(store.folder / "objects"):
            job = dataclasses.replace(open_job(data, settings, store), only_warns=not settings.output)
        from tfctr.pipeline.flow import run_components

        workers = stack.enter_context(connected(settings.cluster, settings.workers))
        return run_components(dataclasses.replace(job, workers=workers))


def open_job(data: Any, settings: Settings, store: Store) -> Job:
    lineage = read_lineage(settings.output) if settings.output else Lineage()
    published = Published.newest_in(settings.output) if settings.output else None
    start = _model_to_continue(settings, published)
    kept = start or published
    earlier, earlier_schema = (
        (options_of(kept.metadata), kept.training.get("given_schema")) if kept else ({}, None)
    )
    cluster = _start(settings) if settings.distribute and worker_number() is not None else None
    if cluster:  # Perhaps only the chief sees the model's folder.
        record, earlier, earlier_schema = cluster.share(
            [dataclasses.asdict(lineage), earlier, earlier_schema]
        )
        lineage = Lineage.from_config(record)
    given_schema = (
        earlier_schema if settings.schema is None else digest_of(load_schema(settings.schema).get_config())
    )
    settings, options = inherit(settings, earlier, new_schema=given_schema != earlier_schema)
    settings.check_all_are_used()

    with store.timed("SchemaGen"):
        found = schema_gen(data, settings, kept.schema if kept else None, earlier=earlier)
        sources = open_sources(data, found.schema, settings)
    _show_schema(found, settings, kept, store)
    if as_path(settings.output or "/").resolve() in _folders_given(data):
        raise InputError(f"--output {settings.output} is the data's folder. Give the model one of its own.")
    left_out, warnings = new_columns(sources["data"].rows.unread, settings, kept)
    inherited = {"options": options, "given_schema": given_schema, "left_out": left_out}
    return Job(
        settings,
        found.schema,
        sources,
        published,
        start,
        store,
        cluster or _start(settings),
        lineage,
        inherited,
        warnings,
        found,
    )


def _folders_given(data: Any) -> list[Path]:
    parts = data if isinstance(data, list | tuple) else [data]
    return [as_path(part).resolve() for part in parts if isinstance(part, str | os.PathLike)]


def _start(settings: Settings) -> Cluster:
    if settings.threads:
        pa.set_cpu_count(settings.threads)
    start_tensorflow(settings.threads)
    return find_cluster(settings.distribute)


def _model_to_continue(settings: Settings, published: Published | None) -> Published | None:
    if not settings.warm_start:
        return None
    if not settings.output or as_path(settings.warm_start).resolve() != as_path(settings.output).resolve():
        return Published(settings.warm_start)
    if published is None:  # A daily job's first day.
        logger.info(f"{settings.output} has no model to continue from yet, so this run starts afresh.")
    return published


def _show_schema(found: Inference, settings: Settings, kept: Published | None, store: Store) -> None:
    found.schema.save(file := store.folder / "schema.toml")
    origin = f", kept from {kept.version}" if kept and settings.schema is None else ""
    copy = f"a copy of {file}" if settings.output or settings.workdir else "the result's schema"
    logger.info(f"Schema{origin} (to change it, edit {copy} and pass it as --schema):")
    logger.info("\n".join([schema_table(found.columns), *describe_labels(found.schema)]))
