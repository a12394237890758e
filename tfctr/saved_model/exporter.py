"""A Keras model and its encoder become the next version in a model folder."""

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfctr.errors import InputError, TfctrError
from tfctr.models.calling import probe
from tfctr.preprocessing.catalogue import CATALOGUE_FILE, Catalogue
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model import quantization
from tfctr.saved_model.pairing import check_pair
from tfctr.saved_model.restorer import restore
from tfctr.saved_model.signatures import write_saved_model
from tfctr.saved_model.validator import InfraValidator
from tfctr.saved_model.warmup import recommend_requests, requests_for, write_warmup
from tfctr.saved_model.weights import as_served
from tfctr.serving import versions
from tfctr.serving.columns import generated_rows, request_columns
from tfctr.serving.folders import PathLike, model_folder
from tfctr.serving.lineage import Lineage
from tfctr.serving.metadata import ASSETS, assets_path, read_metadata, write_metadata
from tfctr.serving.staging import staging_folder
from tfctr.storage.paths import as_path, is_url

_WARMUP_ROWS = 16


def export(
    model: keras.Model,
    encoder: FeatureEncoder,
    directory: PathLike,
    *,
    quantize: str | None = None,
    validate: bool = True,
    metadata: Mapping[str, Any] | None = None,
    extra_files: Mapping[str, PathLike] | None = None,
    keep: int | None = None,
    last_check: Callable[[Lineage], None] | None = None,
) -> Path:
    """Publish a SavedModel that takes raw columns as `directory/<next version>`, and return that path.

    Publishing is atomic, so a server never sees a partly written version.

    Args:
        model: Any Keras model from the encoder's batch to one number a row.
        encoder: The `FeatureEncoder` that the model was trained with.
        directory: The model folder, which holds the numbered versions.
        quantize: "float16" or "int8", for the embedding tables.
        validate: First run the export as a server would, and raise `GateError` unless it agrees with `model`.
        metadata: JSON data to add to `assets.extra/tfctr.json`.
        extra_files: Files to copy into `assets.extra`, by name.
        keep: Afterwards delete old versions, except this many of the newest and those with a label.
        last_check: A function that is called with the folder's `Lineage` just before publishing. It may raise
            an error to prevent that.

    Examples:
        >>> import tfctr
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=[tfctr.Categorical("site")]))
        >>> encoder.adapt(tfctr.data.read({"site": ["news", "shop"]}, encoder.schema))
        >>> tfctr.export(tfctr.Linear(encoder.layout), encoder, "clicks", validate=False).name
        '1'
    """
    directory = as_path(directory)
    quantization.check_kind(quantize)
    versions.check_publishable(directory, keep)
    check_pair(model, encoder.layout)
    try:
        with contextlib.ExitStack() as stack:
            local = (
                Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfctr-")))
                if is_url(directory)
                else directory
            )
            staged = stack.enter_context(staging_folder(local))
            validator = stack.enter_context(contextlib.closing(InfraValidator())) if validate else None
            with as_served(model, quantize) as weights:
                about = {**(metadata or {}), **_describe(model, encoder), "quantize": quantize}
                items = (extra_files or {}).get(CATALOGUE_FILE)
                catalogue = Catalogue.load(Path(items).parent, encoder) if items else None
                write_saved_model(model, encoder, weights, staged, catalogue)
                _write_assets(staged / ASSETS, encoder, about, extra_files or {}, catalogue)
                if validator:
                    validator.check(staged, model, encoder, catalogue)
            version = versions.publish_checked(staged, directory, last_check)
    except (OSError, tf.errors.ResourceExhaustedError, tf.errors.UnknownError) as error:
        bad_path = isinstance(
            error, PermissionError | NotADirectoryError | FileExistsError | FileNotFoundError
        )
        raise (InputError if bad_path else TfctrError)(f"Could not export to {directory}: {error}") from None
    if keep is not None:
        versions.prune(directory, keep)
    return version


def export_again(path: PathLike, directory: PathLike | None = None, **options: Any) -> Path:
    """Export a version anew, with its metadata and files, by default into its own model folder."""
    version = versions.resolve(path)
    files = {file.name: file for file in assets_path(version).iterdir()}
    directory = model_folder(version) if directory is None else directory
    return export(*restore(version), directory, metadata=read_metadata(version), extra_files=files, **options)


def _describe(model: keras.Model, encoder: FeatureEncoder) -> dict[str, Any]:
    return {
        "export_id": uuid.uuid4().hex,
        "exported": datetime.now(UTC).isoformat(timespec="seconds"),
        "schema": encoder.schema.get_config(),
        "model_class": type(model).__name__,
        "model": _model_config(model),
        "probe": probe(model, encoder).tolist(),
    }


def _model_config(model: keras.Model) -> Any:
    """The config without anything of training. None if there is none: the model is still served."""
    try:
        text = json.dumps(keras.saving.serialize_keras_object(model))
    except (NotImplementedError, TypeError, ValueError):
        return None
    return json.loads(text, object_hook=lambda part: {k: v for k, v in part.items() if k != "compile_config"})


def _write_assets(
    assets: Path,
    encoder: FeatureEncoder,
    about: Mapping[str, Any],
    extra_files: Mapping[str, PathLike],
    catalogue: Catalogue | None,
) -> None:
    assets.mkdir()
    for name, source in extra_files.items():  # First, so that none replaces one of ours.
        if Path(name).name != name:
            raise InputError(f'An extra file needs a plain file name, not "{name}".')
        copy = shutil.copytree if Path(source).is_dir() else shutil.copyfile
        copy(source, assets / name)
    encoder.save(assets)
    write_metadata(assets, about)
    rows = generated_rows(encoder.schema, _WARMUP_ROWS, missing=0.1)
    columns = request_columns(rows, encoder.schema)
    write_warmup(assets, [*requests_for(columns, encoder.schema), *recommend_requests(columns, catalogue)])
