"""The SavedModel: an encoder and a model behind TensorFlow Serving's signatures."""

import keyword
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.schema import Schema
from tfctr.serving.descriptions import describe_inputs
from tfctr.serving.example_parser import boolean_spellings, parse_examples
from tfctr.serving.folders import GRAPH_FILE
from tfctr.serving.output_kind import gives_probabilities
from tfctr.serving.ranking import rank_candidates
from tfctr.serving.request_checks import checked_columns
from tfctr.serving.scoring import all_layers, batch_spec, completed, predictions, probe
from tfctr.serving.shortcuts import has_shortcut, plain_predictions
from tfctr.serving.unfused import unfused_products

Outputs = dict[str, tf.Tensor]


def write_saved_model(model: keras.Model, encoder: FeatureEncoder, weights: list[Any], folder: Path) -> None:
    module = tf.Module()
    module.weights = weights
    module.vocabularies = encoder.trackables
    module.score = tf.function(
        lambda batch: predictions(model, batch), input_signature=[batch_spec(encoder)], autograph=False
    )
    aliases = _aliases(list(encoder.input_specs))
    signatures = _signatures(model, encoder, module.score, aliases)
    # What a user's own layers hold besides their weights.
    stored = set(map(id, module.variables))
    module.other_variables = [v for v in signatures["serving_default"].variables if id(v) not in stored]
    module.other_tables = [
        layer.lookup_table for layer in all_layers(model) if hasattr(layer, "lookup_table")
    ]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    # TensorFlow logs through absl, which configures the program's root logger if that has no handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        tf.saved_model.save(module, str(folder), signatures, options)
    finally:
        logging.root.removeHandler(placeholder)
    _finish(folder / GRAPH_FILE, encoder.schema, aliases)


def _signatures(
    model: keras.Model, encoder: FeatureEncoder, score: Any, aliases: dict[str, str]
) -> dict[str, Any]:
    """Tracing is most of an export's time, so the signatures call one another."""
    schema, names, plain = encoder.schema, list(aliases), has_shortcut(model, encoder)
    column_specs = [
        tf.TensorSpec.from_spec(spec, aliases[name]) for name, spec in encoder.input_specs.items()
    ]

    def traced(function: Callable[..., Outputs], *specs: tf.TensorSpec) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(*specs)

    def named(columns: Sequence[tf.Tensor], may_share: bool = False) -> dict[str, tf.Tensor]:
        return checked_columns(dict(zip(names, columns, strict=True)), schema, may_share)

    def predict(batch: Outputs) -> tf.Tensor:
        return plain_predictions(model, batch["ids"]) if plain else score(completed(batch, encoder))

    def serving_default(*columns: tf.Tensor) -> Outputs:
        return {"prediction": predict(encoder(named(columns)))}

    def rank(*columns: tf.Tensor) -> Outputs:
        batch, shared = encoder.encode_shared(named(columns, may_share=True))
        return {"prediction": rank_candidates(model, batch, shared, predict)}

    def examples(serialized: tf.Tensor) -> Outputs:
        columns = parse_examples(serialized, schema.served_features, spellings)
        return from_columns(*(columns[name] for name in names))

    def classify(serialized: tf.Tensor) -> Outputs:
        prediction = from_examples(serialized)["prediction"][:, None]
        if not has_classes:
            return {"scores": prediction}
        classes = tf.tile([["0", "1"]], tf.shape(prediction))
        return {"classes": classes, "scores": tf.concat([1 - prediction, prediction], axis=1)}

    def regress(serialized: tf.Tensor) -> Outputs:
        return {"outputs": from_examples(serialized)["prediction"]}

    with unfused_products(model):
        from_columns = traced(serving_default, *column_specs)
    spellings = boolean_spellings(encoder)
    has_classes = schema.task == "binary" and gives_probabilities(
        score.get_concrete_function().graph, probe(model, encoder)
    )
    from_examples = traced(examples, tf.TensorSpec([None], tf.string, "examples"))
    return {
        "serving_default": from_columns,
        "rank": traced(rank, *column_specs),
        "examples": from_examples,
        "classify": traced(classify, tf.TensorSpec([None], tf.string, "inputs")),
        "regress": traced(regress, tf.TensorSpec([None], tf.string, "inputs")),
    }


def _aliases(names: list[str]) -> dict[str, str]:
    """A name for each column that TensorFlow takes as an argument: its own, where that will do."""
    aliases: dict[str, str] = {}
    taken = {"self"}
    prefix = "column_"
    while any(name.lower().startswith(prefix) for name in names):
        prefix += "_"
    for index, name in enumerate(names):
        fits = re.fullmatch(r"[a-z][a-z0-9_]*", name, re.IGNORECASE | re.ASCII)
        usable = fits and not keyword.iskeyword(name) and name.lower() not in taken
        aliases[name] = name if usable else f"{prefix}{index}"
        taken.add(name.lower())
    return aliases


def _finish(file: Path, schema: Schema, aliases: dict[str, str]) -> None:
    """Set what `tf.saved_model.save` has no option for."""
    saved = SavedModel.FromString(file.read_bytes())
    (graph,) = saved.meta_graphs
    descriptions = describe_inputs(schema)
    for inputs in (graph.signature_def[signature].inputs for signature in ("serving_default", "rank")):
        for name, alias in aliases.items():
            if alias != name:
                inputs[name].CopyFrom(inputs[alias])
                del inputs[alias]
            inputs[name].tensor_shape.dim[0].name = descriptions[name]
    graph.signature_def["classify"].method_name = tf.saved_model.CLASSIFY_METHOD_NAME
    graph.signature_def["regress"].method_name = tf.saved_model.REGRESS_METHOD_NAME
    # The server has no XLA for the CPU: a layer's own `jit_compile=True` would fail the first request.
    for function in graph.graph_def.library.function:
        for holder in (function, *function.node_def):
            if "_XlaMustCompile" in holder.attr:
                del holder.attr["_XlaMustCompile"]
    file.write_bytes(saved.SerializeToString())
