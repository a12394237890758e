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

from tfctr.backend.internals import all_layers
from tfctr.models.base import reads_slots
from tfctr.models.calling import gives_probabilities, plain_predictions, predictions, probe
from tfctr.models.candidates import rank_candidates
from tfctr.preprocessing.catalogue import Catalogue
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.example_parser import boolean_spellings, parse_examples
from tfctr.saved_model.recommender import Recommender
from tfctr.saved_model.request_checks import checked_columns
from tfctr.schema import Schema
from tfctr.serving.columns import generated_rows, recommend_inputs
from tfctr.serving.descriptions import describe_inputs
from tfctr.serving.folders import GRAPH_FILE

Outputs = dict[str, tf.Tensor]


def write_saved_model(
    model: keras.Model,
    encoder: FeatureEncoder,
    weights: list[Any],
    folder: Path,
    catalogue: Catalogue | None = None,
) -> None:
    columns = encoder.schema.objective.columns
    module = tf.Module()
    module.weights = weights
    module.vocabularies = encoder.trackables
    module.score = tf.function(
        lambda batch: predictions(model, batch, columns),
        input_signature=[encoder.batch_spec],
        autograph=False,
    )
    aliases = _aliases(list(encoder.input_specs))
    signatures = _signatures(model, encoder, module.score, aliases)
    inputs = {"serving_default": aliases, "rank": aliases}
    if catalogue and (recommender := Recommender(catalogue, model, module.score)).features:
        module.catalogue = recommender.variables
        signatures["recommend"], inputs["recommend"] = _recommend(recommender, encoder)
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
    _finish(folder / GRAPH_FILE, encoder.schema, inputs)


def _signatures(
    model: keras.Model, encoder: FeatureEncoder, score: Any, aliases: dict[str, str]
) -> dict[str, Any]:
    """Tracing is most of an export's time, so the signatures call one another."""
    schema, names, task = encoder.schema, list(aliases), encoder.schema.objective
    plain = reads_slots(model) and list(encoder.encode(generated_rows(schema, 1), count_cuts=False)) == [
        "ids"
    ]
    column_specs = [
        tf.TensorSpec.from_spec(spec, aliases[name]) for name, spec in encoder.input_specs.items()
    ]

    def traced(function: Callable[..., Outputs], *specs: tf.TensorSpec) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(*specs)

    def named(columns: Sequence[tf.Tensor], may_share: bool = False) -> dict[str, tf.Tensor]:
        return checked_columns(dict(zip(names, columns, strict=True)), schema, may_share)

    def predict(batch: Outputs) -> tf.Tensor:
        return plain_predictions(model, batch["ids"]) if plain else score(encoder.completed(batch))

    def serving_default(*columns: tf.Tensor) -> Outputs:
        return task.named(predict(encoder(named(columns))), keras.ops)

    def rank(*columns: tf.Tensor) -> Outputs:
        batch, shared = encoder.encode_shared(named(columns, may_share=True))
        return task.named(rank_candidates(model, batch, shared, predict), keras.ops)

    def examples(serialized: tf.Tensor) -> Outputs:
        columns = parse_examples(serialized, schema.served_features, spellings)
        return from_columns(*(columns[name] for name in names))

    def classify(serialized: tf.Tensor) -> Outputs:
        if task.columns:
            outputs = from_examples(serialized)
            scores = tf.stack([outputs[name] for name in task.output_names], axis=1)
            return {"classes": tf.broadcast_to(task.columns, tf.shape(scores)), "scores": scores}
        prediction = from_examples(serialized)["prediction"][:, None]
        if not has_classes:
            return {"scores": prediction}
        classes = tf.tile([["0", "1"]], tf.shape(prediction))
        return {"classes": classes, "scores": tf.concat([1 - prediction, prediction], axis=1)}

    def regress(serialized: tf.Tensor) -> Outputs:
        return {"outputs": from_examples(serialized)["prediction"]}

    from_columns = traced(serving_default, *column_specs)
    spellings = boolean_spellings(encoder)
    has_classes = schema.objective.has_classes and gives_probabilities(
        score.get_concrete_function().graph, probe(model, encoder)
    )
    from_examples = traced(examples, tf.TensorSpec([None], tf.string, "examples"))
    serialized = tf.TensorSpec([None], tf.string, "inputs")
    return {
        "serving_default": from_columns,
        "rank": traced(rank, *column_specs),
        "examples": from_examples,
        "classify": traced(classify, serialized),
        **({} if task.columns else {"regress": traced(regress, serialized)}),
    }


def _recommend(recommender: Recommender, encoder: FeatureEncoder) -> tuple[Any, dict[str, str]]:
    """The signature, and its inputs' aliases."""
    specs = {feature.name: encoder.input_specs[feature.name] for feature in recommender.features}
    names, (exclude, top) = list(specs), recommend_inputs(specs)
    specs |= {exclude: tf.TensorSpec([None, None], tf.string), top: tf.TensorSpec([], tf.int32)}
    aliases, schema = _aliases(list(specs)), Schema(features=[f.alone() for f in recommender.features])

    def recommend(*inputs: tf.Tensor) -> Outputs:
        return recommender(checked_columns(dict(zip(names, inputs[:-2], strict=True)), schema), *inputs[-2:])

    named = (tf.TensorSpec.from_spec(spec, aliases[name]) for name, spec in specs.items())
    return tf.function(recommend, autograph=False).get_concrete_function(*named), aliases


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


def _finish(file: Path, schema: Schema, aliases: dict[str, dict[str, str]]) -> None:
    """Set what `tf.saved_model.save` has no option for."""
    saved = SavedModel.FromString(file.read_bytes())
    (graph,) = saved.meta_graphs
    descriptions = describe_inputs(schema)
    for signature, own in aliases.items():
        inputs = graph.signature_def[signature].inputs
        for name, alias in own.items():
            if alias != name:
                inputs[name].CopyFrom(inputs[alias])
                del inputs[alias]
            if name in descriptions and inputs[name].tensor_shape.dim:
                inputs[name].tensor_shape.dim[0].name = descriptions[name]
    graph.signature_def["classify"].method_name = tf.saved_model.CLASSIFY_METHOD_NAME
    if "regress" in graph.signature_def:
        graph.signature_def["regress"].method_name = tf.saved_model.REGRESS_METHOD_NAME
    for function in graph.graph_def.library.function:
        if "_rank_" not in function.signature.name:
            _keep_products_apart(function)
        # The server has no XLA for the CPU: a layer's own `jit_compile=True` would fail the first request.
        for holder in (function, *function.node_def):
            if "_XlaMustCompile" in holder.attr:
                del holder.attr["_XlaMustCompile"]
    file.write_bytes(saved.SerializeToString())


def _keep_products_apart(function: Any) -> None:
    """TensorFlow fuses a product with its bias into one oneDNN op, whose set-up takes as long as one row's
    product. Kept apart, they answer one row in two thirds of the time, and a thousand a few percent slower.
    """
    products = {f"{node.name}:product:0" for node in function.node_def if node.op == "MatMul"}
    for node in [
        node for node in function.node_def if node.op in ("BiasAdd", "AddV2") and node.input[0] in products
    ]:
        # The graph optimizer does not look past this op.
        apart = function.node_def.add(
            name=f"{node.name}/apart", op="EnsureShape", input=node.input[:1], attr={"T": node.attr["T"]}
        )
        apart.attr["shape"].shape.CopyFrom(tf.TensorShape([None, None]).as_proto())
        node.input[0] = f"{apart.name}:output:0"
