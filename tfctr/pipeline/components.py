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
from tfctr.pipeline.statistics_gen import statistics_gen
from tfctr.pipeline.trainer import Trained, trainer
from tfctr.pipeline.training import warm_start
from tfctr.pipeline.transform import Transformed, transform
from tfctr.pipeline.unfinished import learnt_only_until, with_unlearnt_rows
from tfctr.preprocessing.statistics import Statistics
from tfctr.terminal import logger


def refits(job: Job) -> bool:
    """Whether the validation rows are learnt at the end. Never the user's file, nor rows that calibrate."""
    return job.settings.refit and "validation" not in job.sources and not job.settings.platt


def prepare(job: Job) -> tuple[Examples, Transformed, list[str]]:
    """Everything before the Trainer, and the warnings about the data."""
    store, schema, settings = job.store, job.schema, job.settings
    examples = example_gen(store, job.sources, schema, settings)
    counted = statistics_gen(store, examples, schema, refits(job))
    warnings = examples.about["warnings"]
    if previous := job.published or job.start:
        with store.timed("ExampleValidator"):
            warnings = warnings + example_validator(Statistics(counted.path), schema, previous)
    for warning in warnings:
        logger.warning(warning)
    return examples, transform(store, examples, counted, schema, settings, job.start), warnings


def run_components(job: Job) -> Result:
    store, settings = job.store, job.settings
    if job.start:
        warm_start.check_schema(job.schema, job.start)
        settings = warm_start.inherit(settings, job.start)
    if (remaining := with_unlearnt_rows(job)) is None:
        logger.info("Every row that is not yet learnt is too recent for its label, so nothing is published.")
        return Result(job.start.version if job.start else None, job.schema, settings)
    job = remaining
    examples, data, warnings = prepare(job)
    if not refits(job) and (cutoff := examples.about["trained_until"]) is not None:
        job = learnt_only_until(job, cutoff)
    trained = trainer(store, data, settings, job.start, refits(job), job.cluster)
    try:
        if trained is None:
            store.clean()
            return Result(None, job.schema, settings)
        return _judge_and_publish(job, examples, data, trained, warnings)
    finally:
        job.cluster.share(None)  # A worker that left early would take the chief down with it.


def _judge_and_publish(
    job: Job, examples: Examples, data: Transformed, trained: Trained, warnings: list[str]
) -> Result:
    store, settings = job.store, job.settings
    with store.timed("Evaluator"):
        evaluation = evaluator(examples, data, trained, job.published, _test_is_unseen(job))
        scores = {name: scoring.measure(job.schema.task, rows) for name, rows in evaluation.scored.items()}
    forced = [f"Forced past the gate. {reason}" for reason in evaluation.refusals if settings.force]
    for warning in evaluation.warnings + forced:
        logger.warning(warning)

    version, refusals = None, evaluation.refusals
    if settings.force or not refusals:
        try:
            with store.timed("Pusher"):
                version = pusher(job, data, trained, scores, evaluation.skill)
        except GateError as error:  # The export did not load or agree, which no --force overrides.
            refusals = [*refusals, str(error)]
    warnings += evaluation.warnings
    report = write_report(Run(job, examples, data, trained, evaluation, warnings, refusals, version, scores))
    store.clean(pinned=[model.training.get("artifact", "") for model in (job.published, job.start) if model])
    if version is None:
        advice = " Pass --force to publish it anyway." if refusals == evaluation.refusals else ""
        details = f"\nreport: {report}" if report else ""
        raise GateError(f"The model was not published. {' '.join(refusals)}{advice}{details}")
    chosen = dataclasses.replace(settings, **trained.about["settings"])
    return Result(version, job.schema, chosen, scores, warnings + forced, store.timings, report)


def _test_is_unseen(job: Job) -> bool:
    models = [model for model in (job.published, job.start) if model]
    learnt = {file["digest"] for model in models for file in model.learnt_files}
    learnt.update(*(model.unfinished_files for model in models))
    if (test := job.sources.get("test")) is None:
        return True
    others = [source for name, source in job.sources.items() if name != "test"]
    learnt.update(*(source.digests for source in others))
    return learnt.isdisjoint(test.digests) and all(
        test.rows.source is not other.rows.source for other in others
    )
