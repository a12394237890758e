"""The models' formulas as plain loops over pairs, in float64, sharing no code with the package."""

import itertools

import numpy as np


def fm_terms(factors, order=2):
    """[batch, n, k] -> [batch, k]: the sum over all sets of `order` slots of the product of their vectors."""
    factors = np.asarray(factors, np.float64)
    terms = np.zeros((len(factors), factors.shape[2]))
    for chosen in itertools.combinations(range(factors.shape[1]), order):
        terms += factors[:, chosen].prod(axis=1)
    return terms


def fm_pairs(factors, order=2):
    """[batch, n, k] -> [batch, 1]."""
    return fm_terms(factors, order).sum(axis=1, keepdims=True)


def ffm_pairs(factors, fields=None):
    """[batch, n, F, k] -> [batch, 1]."""
    factors = np.asarray(factors, np.float64)
    size, n = factors.shape[:2]
    fields = np.broadcast_to(np.arange(n) if fields is None else fields, (size, n))
    total = np.zeros((size, 1))
    for row, (i, j) in itertools.product(range(size), itertools.combinations(range(n), 2)):
        total[row] += factors[row, i, fields[row, j]] @ factors[row, j, fields[row, i]]
    return total


def gradient(function, x, step=1e-5):
    """The gradient of `function(x).sum()`, by central differences."""
    x = np.asarray(x, np.float64)
    result = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        shift = np.zeros_like(x)
        shift[index] = step
        result[index] = (np.sum(function(x + shift)) - np.sum(function(x - shift))) / (2 * step)
    return result


def batch_fields(layout, batch):
    in_order = [f for f, field in enumerate(layout.fields) for _ in range(field.slots)]
    return np.broadcast_to(batch.get("fields", in_order), batch["ids"].shape)


def embed(layout, table, batch):
    """[batch, slots, width]: each slot's row times its value, or zeros if its id is not in its field."""
    ids, fields = batch["ids"], batch_fields(layout, batch)
    values = batch.get("values", np.ones(ids.shape))
    vectors = np.zeros((*ids.shape, table.shape[1]))
    for index in np.ndindex(ids.shape):
        field = fields[index]
        if 0 <= field < len(layout.fields) and 0 <= ids[index] < layout.fields[field].size:
            vectors[index] = np.float64(values[index]) * table[layout.offsets[field] + ids[index]]
    return vectors


def pool(x, fields, num_fields):
    """[batch, slots, ...] -> [batch, num_fields, ...]."""
    pooled = np.zeros((len(x), num_fields, *x.shape[2:]))
    for (row, slot), field in np.ndenumerate(np.broadcast_to(fields, x.shape[:2])):
        pooled[row, field] += x[row, slot]
    return pooled


def score(model, batch, table=None):
    """The raw score of a Linear, FM, FFM or DeepFM, from its weights or with another factor `table`."""
    layout, kind, fields = model.layout, type(model).__name__, batch_fields(model.layout, batch)
    total = 0.0
    if model.linear_embedding is not None:
        weights = embed(layout, model.linear_embedding.table.numpy(), batch)
        total = model.bias.numpy() + weights.sum(axis=1)
    if kind == "Linear":
        return total
    factors = embed(layout, model.embedding.table.numpy() if table is None else table, batch)
    if kind == "FM":
        blocks = np.split(factors, model.order - 1, axis=2)
        return total + sum(fm_pairs(block, order) for order, block in enumerate(blocks, start=2))
    if kind == "FFM":
        pairs = ffm_pairs(factors.reshape(*factors.shape[:2], layout.num_fields, -1), fields)
        norm = np.square(embed(layout, np.ones((layout.num_rows, 1)), batch)).sum(axis=1)
        return total + pairs / (np.where(norm > 0, norm, 1) if model.normalize else 1)
    hidden = pool(factors, fields, layout.num_fields).reshape(len(factors), -1)
    for layer in model.hidden_layers:
        hidden = np.maximum(hidden @ layer.kernel.numpy() + layer.bias.numpy(), 0)
    kernel = model.output_layer.kernel.numpy()
    if model.head == "sum":
        return total + fm_pairs(factors) + hidden @ kernel
    joined = np.hstack([pool(weights[..., 0], fields, layout.num_fields), fm_terms(factors), hidden])
    return joined @ kernel + model.bias.numpy()
