"""Generated logs of a shop, whose true chances are known."""

import numpy as np
import pyarrow as pa

from tfctr.data.synthetic import sigmoid


def histories(
    rows: int, seed: int = 0, items: int = 600, categories: int = 20
) -> tuple[pa.Table, np.ndarray]:
    """Rows, and their chances of a click, which rise if the history holds the candidate's category.

    They also depend on the history's last item.
    """
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    category, appeal, mood = (
        world.integers(0, categories, items),
        *world.normal(0, [[0.4], [0.7]], (2, items)),
    )
    item, lengths = random.integers(0, items, rows), random.integers(1, 21, rows)
    seen = [random.integers(0, items, length) for length in lengths]
    holds = np.array([category[own] in category[others] for own, others in zip(item, seen, strict=True)])
    last = category[[others[-1] for others in seen]]
    chances = sigmoid(-2 + 1.5 * holds + appeal[item] + mood[last] + (last == category[item]))
    columns = {
        "click": (random.random(rows) < chances).astype(int),
        "item": [f"i{i}" for i in item],
        "category": [f"c{c}" for c in category[item]],
        "seen": ["|".join(f"i{i}" for i in others) for others in seen],
        "seen_kinds": ["|".join(f"c{c}" for c in category[others]) for others in seen],
    }
    return pa.table(columns), chances


def funnel(rows: int, seed: int = 0, base: float = -3.1) -> pa.Table:
    """Clicks, purchases after some of them, and the amounts spent. By default about 1% are purchases."""
    world, random = np.random.default_rng(98), np.random.default_rng(seed)
    users, ads = world.normal(0, 0.6, (300, 4)), world.normal(0, 0.6, (200, 4))
    user, ad = random.integers(0, 300, rows), random.integers(0, 200, rows)
    taste = (users[user] * ads[ad]).sum(axis=1) + ads[ad, 0] + users[user, 1]
    click = random.random(rows) < sigmoid(taste - 2.6)
    purchase = click & (random.random(rows) < sigmoid(base - 0.3 + 0.6 * taste + ads[ad, 2]))
    spent = np.where(purchase, 50 + 10 * ads[ad, 3] + random.normal(0, 2, rows), 0).round(2)
    columns = {"user": [f"u{i}" for i in user], "ad": [f"a{i}" for i in ad]}
    return pa.table({"click": click.astype(int), "purchase": purchase.astype(int), "spent": spent, **columns})
