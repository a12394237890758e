"""Small click logs whose true click chances are known."""

import numpy as np
import pandas as pd

from tfctr.data import shop as shop_logs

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


def shop(rows, seed=0, **options):
    table, chances = shop_logs.histories(rows, seed, **options)
    return table.to_pandas(), chances


def funnel(rows, seed=0, **options):
    return shop_logs.funnel(rows, seed, **options).to_pandas()
