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
    mix = np.ones((left.shape[1], 1)) if model.mix is None else model.mix.numpy()
    total = left @ model.left_output.kernel.numpy() + right @ model.right_output.kernel.numpy()
    for row, head in np.ndindex(len(flat), model.heads):
        a, b = (np.split(side[row], model.heads)[head] for side in (left, right))
        total[row] += (a @ model.bilinear.numpy()[head] * b) @ np.split(mix, model.heads)[head]
    return total


def attention(layer, query, history):
    on_history, on_product, on_query, output = (kernel.numpy() for kernel in layer.kernels)
    pooled = np.zeros(np.shape(query))
    for row, place in np.ndindex(history.shape[:2]):
        q, h = query[row], history[row, place]
        hidden = h @ on_history + (q * h) @ on_product + q @ on_query + layer.biases.numpy()[place]
        pooled[row] += (np.maximum(hidden, 0) @ output + layer.positions.numpy()[place]) * h
    return pooled


def with_pooled_histories(model, factors):
    """The pooled vector in each history's first slot, and zeros in the others."""
    layout, pooled = model.layout, factors.copy()
    own = {
        field.name: np.flatnonzero(batch_fields(layout, {"ids": factors[..., 0]})[0] == f)
        for f, field in enumerate(layout.fields)
    }
    for layer, name in zip(
        model.attentions, dict.fromkeys(f.history for f in layout.fields if f.history), strict=True
    ):
        fields = [field for field in layout.fields if field.history == name]
        query = np.hstack([factors[:, own.get(field.shares, [])].sum(axis=1) for field in fields])
        history = np.concatenate([factors[:, own[field.name]] for field in fields], axis=2)
        for field, part in zip(fields, np.hsplit(attention(layer, query, history), len(fields)), strict=True):
            pooled[:, own[field.name]], pooled[:, own[field.name][0]] = 0, part
    return pooled


def mmoe(model, flat):
    total, logits = (
        np.zeros((len(flat), model.num_outputs)),
        flat @ model.gates.kernel.numpy() + model.gates.bias.numpy(),
    )
    for row, output in np.ndindex(total.shape):
        powers = np.exp(np.split(logits[row], model.num_outputs)[output])
        opinions = [relu_network(layers, flat[row]) for layers in model.expert_layers]
        mixture = sum(power / powers.sum() * opinion for power, opinion in zip(powers, opinions, strict=True))
        total[row, output] = (
            relu_network(model.towers[output], mixture) @ model.heads[output].kernel.numpy()[:, 0]
        )
    return total


def score(model, batch, table=None):
    """The raw score of a built-in model, from its weights or with another factor `table`."""
    layout, kind, fields = model.layout, type(model).__name__, batch_fields(model.layout, batch)
    total, attends = 0.0, bool(getattr(model, "attentions", ()))
    mix = None if getattr(model, "mix", None) is None else model.mix.numpy()
    if model.linear_embedding is not None:
        weights = embed(layout, model.linear_embedding.table.numpy(), batch)
        if attends:
            weights[:, [bool(layout.fields[f].history) for f in fields[0]]] = 0
        total = model.bias.numpy() + weights.sum(axis=1)
    if kind == "Linear":
        return total
    factors = embed(layout, model.embedding.table.numpy() if table is None else table, batch)
    if attends:
        factors = with_pooled_histories(model, factors)

    def fm_score(block, order=2):
        return fm_pairs(block, order) if mix is None else fm_terms(block, order) @ mix

    if kind == "FM":
        blocks = np.split(factors, model.order - 1, axis=2)
        return total + sum(fm_score(block, order) for order, block in enumerate(blocks, start=2))
    if kind == "FFM":
        by_field = factors.reshape(*factors.shape[:2], layout.num_fields, -1)
        terms = np.hstack([ffm_pairs(one, fields) for one in np.split(by_field, model.embedding_dim, axis=3)])
        pairs = terms.sum(axis=1, keepdims=True) if mix is None else terms @ mix
        norm = np.square(embed(layout, np.ones((layout.num_rows, 1)), batch)).sum(axis=1)
        return total + pairs / (np.where(norm > 0, norm, 1) if model.normalize else 1)
    if kind == "FwFM":
        return total + np.hstack(
            [
                fwfm_pairs(factors, r, fields)
                for r in np.atleast_3d(model.interaction.kernel).transpose(2, 0, 1)
            ]
        )
    flat = pool(factors, fields, layout.num_fields).reshape(len(factors), -1)
    if kind == "FinalMLP":
        return total + final_mlp(model, flat)
    if kind == "MMoE":
        return total + mmoe(model, flat)
    if kind == "DIN":
        by_name = dict(zip(layout.names, np.hsplit(flat, layout.num_fields), strict=True))
        products = [by_name[f.name] * by_name[f.shares] for f in layout.fields if f.history and f.shares]
        return (
            total
            + relu_network(model.hidden_layers, np.hstack([*products, flat]))
            @ model.output_layer.kernel.numpy()
        )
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
        return total + fm_score(factors) + hidden @ kernel
    by_field = np.moveaxis(pool(weights, fields, layout.num_fields), 2, 0)
    scores = [
        np.hstack([own, fm_terms(factors), hidden]) @ column
        for own, column in zip(by_field, kernel.T, strict=True)
    ]
    return np.transpose(scores) + model.bias.numpy()
