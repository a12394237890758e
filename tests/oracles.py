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


def fwfm_pairs(factors, kernel, fields):
    total, fields = np.zeros((len(factors), 1)), np.broadcast_to(fields, factors.shape[:2])
    for row, (vectors, own) in enumerate(zip(factors, fields, strict=True)):
        for i, j in itertools.combinations(range(len(own)), 2):
            total[row] += (kernel[own[i], own[j]] + kernel[own[j], own[i]]) / 2 * (vectors[i] @ vectors[j])
    return total


def relu_network(layers, x):
    for layer in layers:
        x = np.maximum(x @ layer.kernel.numpy() + layer.bias.numpy(), 0)
    return x


def cross(layer, first):
    matrices = [kernel.numpy() for kernel in layer.kernels]
    if layer.rank:
        matrices = [down @ up for down, up in zip(matrices[::2], matrices[1::2], strict=True)]
    x = np.array(first, np.float64)
    for matrix, bias in zip(matrices, layer.biases, strict=True):
        for row in range(len(x)):
            x[row] = first[row] * (matrix.T @ x[row] + bias.numpy()) + x[row]
    return x


def final_mlp(model, flat):
    gates = 2 / (1 + np.exp(-model.gates.numpy()))
    left, right = relu_network(model.left, flat * gates[:, 0]), relu_network(model.right, flat * gates[:, 1])
    total = left @ model.left_output.kernel.numpy() + right @ model.right_output.kernel.numpy()
    for row, head in np.ndindex(len(flat), model.heads):
        a, b = (np.split(side[row], model.heads)[head] for side in (left, right))
        total[row] += a @ model.bilinear.numpy()[head] @ b
    return total


def score(model, batch, table=None):
    """The raw score of a built-in model, from its weights or with another factor `table`."""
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
    if kind == "FwFM":
        return total + fwfm_pairs(factors, model.interaction.kernel.numpy(), fields)
    flat = pool(factors, fields, layout.num_fields).reshape(len(factors), -1)
    if kind == "FinalMLP":
        return total + final_mlp(model, flat)
    if kind == "DCN":
        crossed = cross(model.cross, flat)
        deep = (
            relu_network(model.hidden_layers, crossed if model.stacked else flat)
            @ model.output_layer.kernel.numpy()
        )
        return total + deep + (0 if model.stacked else crossed @ model.cross_output.kernel.numpy())
    hidden = relu_network(model.hidden_layers, flat)
    kernel = model.output_layer.kernel.numpy()
    if model.head == "sum":
        return total + fm_pairs(factors) + hidden @ kernel
    joined = np.hstack([pool(weights[..., 0], fields, layout.num_fields), fm_terms(factors), hidden])
    return joined @ kernel + model.bias.numpy()
