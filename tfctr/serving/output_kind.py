"""Whether a model gives probabilities or raw scores, which Classify presents differently."""

import numpy as np
import tensorflow as tf

_BOUNDING = {"Sigmoid", "Softmax", "ClipByValue", "Minimum", "Relu6"}
_UNBOUNDED = {"MatMul", "BatchMatMulV2", "Einsum", "GatherV2", "ResourceGather", "Placeholder"}


def gives_probabilities(graph: tf.Graph, predictions: np.ndarray) -> bool:
    """True if every way back from the graph's output meets a sigmoid or the like before it meets a weight.

    A few `predictions` cannot tell alone, since small logits lie between 0 and 1 too. They rule out a
    probability that is then rescaled.
    """
    pending, seen = [graph.outputs[0].op], set()
    while pending:
        op = pending.pop()
        if op.type in _UNBOUNDED:
            return False
        if op.type not in _BOUNDING and op not in seen:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.dtype.is_floating]
    bounded = any(op.type in _BOUNDING for op in graph.get_operations())
    return bounded and bool(((predictions >= 0) & (predictions <= 1)).all())
