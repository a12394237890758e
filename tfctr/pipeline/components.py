"""The components of a run, in order."""

from __future__ import annotations

import dataclasses

from tfctr.errors import GateError
from tfctr.pipeline import scoring
from tfctr.pipeline.evaluator import evaluator
from tfctr.pipeline.example_gen import Examples, example_gen
from tfctr.pipeline.example_validator import example_validator
from tfctr.pipeline.job import Job, Result
from tfctr.pipeline.pusher import pusher
from tfctr.pipeline.report import Run, write_report
from tfctr.pipeline.splitting import AllTooRecentError
from tfctr.pipeline.statistics_gen import statistics_gen
from tfctr.pipeline.suspects import note_suspects, without_suspects
from tfctr.pipeline.trainer import Trained, trainer
from tfctr.pipeline.training import warm_start
from tfctr.pipeline.transform import Transformed, transform
from tfctr.preprocessing.extension import check_extensible
from tfctr.preprocessing.statistics import Statistics
from tfctr.terminal import logger


def prepare(job: Job) -> tuple[Examples, Transformed, list[str]]:
    """Everything before the Trainer, and the warnings about the data."""
    store, schema, settings = job.store, job.schema, job.settings
    examples = example_gen(job)
    counted = statistics_gen(store, examples, schema, job.refits)
    warnings = examples.about["warnings"]
    if previous := job.published or job.start:
        with store.timed("ExampleValidator"):
            warnings = warnings + example_validator(Statistics(counted.path), schema, previous)
    for warning in warnings:
        logger.warning(warning)
    return examples, transform(store, examples, counted, schema, settings, job.start), warnings


def run_components(job: Job) -> Result:
    try:
        if cleared := without_suspects(job):
            return _train_and_publish(cleared)
        assert job.start
        logger.info("No other file is new, so nothing is published.")
        return Result(job.start.version, job.schema, job.settings, is_new=False)
    finally:  # After a failure too, or a daily job that keeps failing would fill the disk.
        job.store.clean(pinned=[model.training.get("artifact", "") for model in job.earlier_models])


def _train_and_publish(job: Job) -> Result:
    settings = job.settings
    if job.start:
        check_extensible(job.start.schema, job.schema)
        settings = warm_start.inherit(settings, job.start)
    try:
        examples, data, warnings = prepare(job)
    except AllTooRecentError:
        if not job.start:
            raise
        logger.info("Every row that is not yet learnt is too recent for its label, so nothing is published.")
        return Result(job.start.version, job.schema, settings, is_new=False)
    trained = trainer(job.store, data, settings, job.start, job.refits, job.cluster)
    try:
        if trained is None:
            return Result(None, job.schema, settings)
        return _judge_and_publish(job, examples, data, trained, warnings)
    finally:
        job.cluster.share(None)  # A worker that left early would take the chief down with it.


def _judge_and_publish(
    job: Job, examples: Examples, data: Transformed, trained: Trained, warnings: list[str]
) -> Result:
    store, settings = job.store, job.settings
    with store.timed("Evaluator"):
        evaluation = evaluator(job, examples, data, trained)
        scores = {name: scoring.measure(job.schema.task, rows) for name, rows in evaluation.scored.items()}
    forced = [f"Forced past the gate. {reason}" for reason in evaluation.refusals if settings.force]
    for warning in evaluation.warnings + forced:
        logger.warning(warning)

    version, refusals = None, evaluation.refusals
    if settings.force or not refusals:
        try:
            with store.timed("Pusher"):
                version = pusher(job, examples, data, trained, scores, evaluation.skill)
        except GateError as error:  # The export did not load or agree, which no --force overrides.
            refusals = [*refusals, str(error)]
    warnings += evaluation.warnings
    report = write_report(Run(job, examples, data, trained, evaluation, warnings, refusals, version, scores))
    if version is None:
        if evaluation.lost_its_skill:
            note_suspects(job, examples)
        advice = " Pass --force to publish it anyway." if refusals == evaluation.refusals else ""
        details = f"\nreport: {report}" if report else ""
        raise GateError(f"The model was not published. {' '.join(refusals)}{advice}{details}")
    chosen = dataclasses.replace(settings, **trained.about["settings"])
    return Result(version, job.schema, chosen, scores, warnings + forced, store.timings, report)
