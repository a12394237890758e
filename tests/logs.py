"""Small click logs whose true click chances are known."""

import numpy as np
import pandas as pd

QUICK = {"model": "fm", "embedding_dim": 16, "search": False}


def clicks(rows, seed=0, sites=20, base=-1.0):
    """Sites and ads that suit each other or not, and a price that puts people off."""
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    ad_effect, ad_taste = world.normal(0, 0.7, 30), world.choice([-1, 1], 30)
    site, ad = random.integers(0, sites, rows), random.integers(0, 30, rows)
    price = random.lognormal(0, 1, rows).round(2)
    logit = base + ad_effect[ad] + ad_taste[ad] * np.where(site % 2, 1.0, -1.0) - 0.4 * np.log(price + 0.1)
    chance = 1 / (1 + np.exp(-logit))
    columns = {"site": [f"s{i}" for i in site], "ad": [f"a{i}" for i in ad], "price": price}
    return pd.DataFrame({"click": (random.random(rows) < chance).astype(int), **columns}), chance


def log(rows, seed=0, **options):
    return clicks(rows, seed, **options)[0]


def saved(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)
    return path


def shuffled(rows):
    return rows.assign(click=np.random.default_rng(0).permutation(rows.click))


def shop(rows, seed=0, items=600, categories=20):
    """The click depends on the history holding the candidate's category, and on its last item."""
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    category, appeal, mood = (
        world.integers(0, categories, items),
        *world.normal(0, [[0.4], [0.7]], (2, items)),
    )
    item, histories = (
        random.integers(0, items, rows),
        [random.integers(0, items, n) for n in random.integers(1, 21, rows)],
    )
    holds = np.array([category[own] in category[seen] for own, seen in zip(item, histories, strict=True)])
    last = np.array([seen[-1] for seen in histories])
    chance = 1 / (
        1
        + np.exp(
            -(-2 + 1.5 * holds + appeal[item] + mood[category[last]] + (category[last] == category[item]))
        )
    )
    columns = {
        "click": (random.random(rows) < chance).astype(int),
        "item": [f"i{i}" for i in item],
        "category": [f"c{c}" for c in category[item]],
        "seen": ["|".join(f"i{i}" for i in seen) for seen in histories],
        "seen_kinds": ["|".join(f"c{c}" for c in category[seen]) for seen in histories],
    }
    return pd.DataFrame(columns), chance


def funnel(rows, seed=0, base=-2.6):
    """About 1% of the rows are purchases, each after a click, with an amount spent."""
    world, random = np.random.default_rng(98), np.random.default_rng(seed)
    users, ads = world.normal(0, 0.6, (300, 4)), world.normal(0, 0.6, (200, 4))
    user, ad = random.integers(0, 300, rows), random.integers(0, 200, rows)
    taste = (users[user] * ads[ad]).sum(axis=1) + ads[ad, 0] + users[user, 1]
    click = random.random(rows) < 1 / (1 + np.exp(2.6 - taste))
    purchase = click & (random.random(rows) < 1 / (1 + np.exp(-base + 0.3 - 0.6 * taste - ads[ad, 2])))
    spent = np.where(purchase, 50 + 10 * ads[ad, 3] + random.normal(0, 2, rows), 0).round(2)
    columns = {"user": [f"u{i}" for i in user], "ad": [f"a{i}" for i in ad]}
    return pd.DataFrame(
        {"click": click.astype(int), "purchase": purchase.astype(int), "spent": spent, **columns}
    )
