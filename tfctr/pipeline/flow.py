"""The components of a run, in order."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from tfctr.errors import GateError, InputError
from tfctr.evaluation import scoring
from tfctr.pipeline import set_aside
from tfctr.pipeline.components.evaluator import evaluator
from tfctr.pipeline.components.example_gen import Examples, example_gen
from tfctr.pipeline.components.example_validator import DataCheck, describe_fault, example_validator
from tfctr.pipeline.components.pusher import pusher, run_key
from tfctr.pipeline.components.statistics_gen import statistics_gen
from tfctr.pipeline.components.trainer import Trained, trainer
from tfctr.pipeline.components.transform import transform
from tfctr.pipeline.job import Job, NothingNewError, Result
from tfctr.pipeline.refusal import refusal
from tfctr.pipeline.sources import part_name
from tfctr.preprocessing.extension import check_extensible
from tfctr.preprocessing.leakage import stop_or_warn
from tfctr.preprocessing.rechecking import check_guesses
from tfctr.report import Run, write_report
from tfctr.saved_model.predictor import Predictor
from tfctr.saved_model.restorer import check_whole
from tfctr.serving.lineage import SetAside
from tfctr.terminal import doing, logger
from tfctr.training import warm_start
from tfctr.training.data import Transformed


def run_components(job: Job) -> Result:
    try:
        for model in job.earlier_models:
            check_whole(model.version)
        if job.start:
            check_extensible(job.start.schema, job.schema)
            job = dataclasses.replace(job, settings=warm_start.with_shape_of(job.settings, job.start))
        source = job.sources["data"]
        names = dict(zip(source.digests, map(part_name, source.rows.files), strict=True))
        job = dataclasses.replace(job, set_aside=set_aside.left_out(job.lineage, names, job.settings.force))
        return _attempt(job)
    finally:  # After a failure too, or a daily job that keeps failing would fill the disk.
        pinned = [
            model.training.get(name, "") for model in job.earlier_models for name in ("artifact", "examples")
        ]
        job.store.clean(pinned)


def prepare(job: Job) -> tuple[Examples, DataCheck, Transformed, list[str]]:
    """Everything before the Trainer, and the warnings about the data."""
    examples = example_gen(job)
    leaks = stop_or_warn(examples.about["leaks"], job.schema, () if job.only_warns else job.inference.guessed)
    check_guesses(examples.batches("data"), job.inference.unsure)
    with job.store.timed("ExampleValidator"):
        check = example_validator(job, examples)
    found = [*job.files_set_aside, *examples.about["set_aside"]]
    if reason := job.cluster.share(_reason_to_stop(job, examples, check, found)):
        raise NothingNewError(reason, found)
    warnings = [*job.warnings, *examples.about["warnings"], *leaks, *check.warnings]
    warnings += set_aside.describe_left_out(job.set_aside, found, job.settings.output or "")
    for warning in warnings:
        logger.warning(warning)
    _require_two_labels(job, examples, check)
    counted = statistics_gen(job.store, examples, job.schema, job.refits, job.workers)
    outdated = job.cluster.share(_outdated_parts(job, examples, check))
    return examples, check, transform(job, examples, counted, outdated), warnings


def _attempt(job: Job) -> Result:
    """If the run finds nothing new, the user may mean an added column, or what has been set aside."""
    try:
        return _train_and_publish(_without_old_files(job))
    except NothingNewError as error:
        nothing_new = error
    if job.start and job.added_features and not job.trains_again:
        return _attempt(dataclasses.replace(job, trains_again=True))
    again = set_aside.to_try_again(
        job.lineage, job.settings.force, nothing_new.set_aside if nothing_new.is_all else ()
    )
    if len(rest := [aside for aside in job.set_aside if aside not in again]) < len(job.set_aside):
        return _attempt(dataclasses.replace(job, set_aside=rest))
    return _unchanged(job, nothing_new)


def _without_old_files(job: Job) -> Job:
    """Files that are known by their bytes need not be read."""
    source = job.sources["data"]
    aside = {part.digest for one in job.set_aside for part in one.parts if not part.new} & {*source.digests}
    old = {file["digest"] for file in job.start.trained_files} & {*source.digests} if job.start else set()
    if job.start and not job.settings.force and len(old) < len(job.start.trained_files):
        digests = dict(zip(source.rows.files, source.digests, strict=True))
        if moved := [
            t for t, _ in source.rows.tables if t.path and t.is_rewritten and digests[t.path] not in old
        ]:
            raise InputError(
                f"{moved[0].name} was written by a compaction or an update of the table, so it may hold "
                "rows that the model has trained on. Leave --warm-start out once, or pass --force to train "
                "on them again."
            )
    if job.trains_again:
        old -= source.digests_with(job.added_features)
    if old:
        logger.info(f"Left out {len(old)} file(s) already trained on.")
    if not (rest := source.without(aside | old)):
        raise NothingNewError("No file is new", aside, is_all=not old)
    return dataclasses.replace(job, sources={**job.sources, "data": rest}, files_set_aside=sorted(aside))


def _reason_to_stop(job: Job, examples: Examples, check: DataCheck, found: Sequence[str]) -> str | None:
    """Whether the run would only make a model that the folder has, or has had."""
    run = run_key(job, examples)
    bad = [entry for entry in job.lineage.rolled_back if entry.run == run]
    if bad and not job.settings.force and all(entry.run != run for entry in job.lineage.ancestry):
        return f"The rows and options are those of version {bad[0].number}, which was rolled back"
    if found and not check.rows and job.published and not job.added_features:
        as_before = job.schema == job.published.schema and job.has_options_of(job.published)
        if as_before or any(
            aside in job.set_aside for aside in set_aside.to_try_again(job.lineage, job.settings.force)
        ):
            return "No row is new"
    return None


def _unchanged(job: Job, error: NothingNewError) -> Result:
    warnings = [
        *job.warnings,
        *set_aside.describe_left_out(job.set_aside, error.set_aside, job.settings.output or ""),
    ]
    model = job.start or job.published
    if model and not job.has_options_of(model):
        warnings.append("The options that this run changes were not recorded. Give them again with new rows.")
    for warning in warnings:
        logger.warning(warning)
    verdict = f"{error}, so nothing is published. {model.describe_age() if model else ''}"
    logger.info(verdict)
    return Result(
        model.version if model else None,
        job.schema,
        job.settings,
        warnings=warnings,
        is_new=False,
        verdict=verdict,
    )


def _require_two_labels(job: Job, examples: Examples, check: DataCheck) -> None:
    ranges = examples.about["label_ranges"]
    constant = {name: lowest for name, (lowest, highest) in ranges.items() if not lowest < highest}
    # A day may pass without the rarest of several labels.
    if not constant or job.settings.item or (job.start and len(constant) < len(ranges)):
        return
    name, lowest = next(iter(constant.items()))
    if check.faults and not (job.settings.force or job.only_warns):
        raise refusal(job, list(map(describe_fault, check.faults)), check.faults)
    if job.start and not check.faults:  # A few rows with no click. The next run trains on them with its own.
        raise NothingNewError("The new rows all have one label", job.files_set_aside)
    weighed = " with a weight above 0" if job.schema.weight else ""
    found = f"has the label {lowest:g}. With one class only" if lowest < math.inf else "leaves it empty, so"
    raise InputError(
        f'{job.sources["data"].rows.name}, column "{name or job.schema.label}": every training row{weighed} '
        f"{found} there is nothing to learn."
    )


def _outdated_parts(job: Job, examples: Examples, check: DataCheck) -> list[str]:
    """The digests of the parts from before a change in the click rate that a forced run accepted."""
    present = [part.digest for part in examples.parts]
    if job.settings.force and any("level" in fault.signs for fault in check.faults):
        return [digest for digest in present if all(digest != part.digest for part in check.parts)]
    earlier = job.published.data.get("outdated", []) if job.published else []
    return [digest for digest in present if digest in earlier]


def _train_and_publish(job: Job) -> Result:
    examples, check, data, warnings = prepare(job)
    trained = trainer(job, data)
    try:
        if trained is None:
            return Result(None, job.schema, job.settings)
        return _judge_and_publish(job, examples, check, data, trained, warnings)
    finally:
        job.cluster.share(None)  # A worker that left early would take the chief down with it.


def _judge_and_publish(
    job: Job, examples: Examples, check: DataCheck, data: Transformed, trained: Trained, warnings: list[str]
) -> Result:
    store, settings = job.store, job.settings
    with store.timed("Evaluator"), doing("Evaluating"):
        evaluation = evaluator(job, examples, check, data, trained)
        scores = {name: scoring.measure(data.task, rows) for name, rows in evaluation.scored.items()}
    forced = [f"Forced past the gate. {reason}" for reason in evaluation.refusals if settings.force]
    if job.only_warns:
        forced = [f"The gate would refuse this model. {reason}" for reason in evaluation.refusals]
    for warning in evaluation.warnings + forced:
        logger.warning(warning)

    version, refusals = None, evaluation.refusals
    if settings.output and (settings.force or not refusals):
        try:
            with store.timed("Pusher"), doing("Exporting"):
                version = pusher(job, examples, check, data, trained, scores, evaluation)
        except GateError as error:  # No --force overrides a failed export, or a rollback made meanwhile.
            refusals = [*refusals, str(error)]
    warnings += evaluation.warnings
    report = write_report(Run(job, examples, data, trained, evaluation, warnings, refusals, version, scores))
    if version is None and settings.output:
        faults: list[SetAside] = [] if settings.force else check.faults
        raise refusal(job, refusals, faults, can_force=refusals == evaluation.refusals, report=report)
    return Result(
        version,
        job.schema,
        trained.settings,
        scores,
        warnings + forced,
        store.timings,
        report,
        verdict=evaluation.verdict if settings.output else " ".join(forced) or evaluation.verdict,
        unexported=None if version else Predictor(trained.model, data.encoder, data.task.catalogue),
    )
