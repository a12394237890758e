"""What interfaces.py measures on: a shop's log, whose vocabularies grow with it, and its models."""

import dataclasses
import struct
import time
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from harness import Measurement, cached, command

import tfctr

SCHEMA = tfctr.Schema(
    label="click",
    features=[
        *map(tfctr.Categorical, ["user", "device", "country", "item", "page", "campaign"]),
        *map(tfctr.Numeric, ["price", "age", "visits", "discount"]),
        tfctr.MultiValued("tags"),
        tfctr.Vector("taste", dim=8),
        tfctr.Timestamp("time"),
    ],
)
USER_COLUMNS = ("user", "device", "country", "age", "visits", "taste", "time")
# The defaults differ between a small log and a large one, which would hide how the work grows.
FIXED_WORK = tfctr.Settings(
    label="click",
    model="deepfm",
    hidden_units=(128, 64),
    numeric_encoding="quantile",
    batch_size=1024,
    epochs=1,
    search=False,
    refit=False,
)


@dataclasses.dataclass
class Inputs:
    """Everything for one size. Each part is made when a case first asks for it."""

    rows: int
    folder: Path  # keeps the generated files between runs
    scratch: Path

    def log(self, rows: int) -> Path:
        return cached(self.folder / f"shop-{rows}.csv", lambda path: pa.csv.write_csv(shop_log(rows), path))

    def table(self, rows: int) -> pa.Table:
        return pa.csv.read_csv(self.log(rows))

    def libffm_model(self, ids: int) -> Path:
        return cached(self.folder / f"libffm-{ids}.model", lambda path: write_libffm_model(path, ids))

    @cached_property
    def training(self) -> Measurement:
        self.scratch.mkdir(exist_ok=True)
        FIXED_WORK.save(config := self.scratch / "settings.toml")
        return command("train", self.log(self.rows), "--config", config, "--output", self.scratch / "model")

    @property
    def version(self) -> Path:
        _ = self.training
        return self.scratch / "model" / "1"

    @cached_property
    def encoder(self) -> Any:
        encoder = tfctr.FeatureEncoder(SCHEMA)
        encoder.adapt(tfctr.data.read(self.log(self.rows), SCHEMA))
        return encoder

    @cached_property
    def dataset(self) -> Any:
        return self.encoder.dataset(tfctr.data.read(self.log(self.rows), SCHEMA), shuffle=True)


class Case(NamedTuple):
    name: str
    measure: Callable[[Inputs, int], Measurement]  # The number is that of the rows to work on.
    divisor: int = 1  # A case that does much for each row gets fewer of them.


def timed(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> Measurement:
    start = clock()
    call()
    return {"seconds": clock() - start}


def shop_log(rows: int) -> pa.Table:
    random = np.random.default_rng(0)

    def ids(count: int, name: Callable[[int], str], size: int = rows) -> tuple[pa.Array, np.ndarray]:
        """Values, of which a few are frequent and most are rare, and each one's effect on a click."""
        drawn = (count * random.random(size) ** 3).astype(int)
        return pa.array(map(name, range(count))).take(drawn), random.normal(0, 0.6, count)[drawn]

    def joined(items: pa.Array, lengths: np.ndarray, separator: str) -> pa.Array:
        return pc.binary_join(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), items), separator)

    drawn = {
        "user": ids(rows // 5 + 1, lambda _: str(uuid.UUID(bytes=random.bytes(16)))),
        "device": ids(4, ["phone", "laptop", "tablet", "television"].__getitem__),
        "country": ids(40, "country-{}".format),
        "item": ids(rows // 20 + 1, lambda _: f"sku-{random.bytes(12).hex()}"),
        "page": ids(2000, "https://shop.example/catalogue/section-{}/index.html".format),
        "campaign": ids(300, "Spring sale, week {}".format),
    }
    effects = [effect for _, effect in drawn.values()]
    price, taste = random.lognormal(3, 1, rows).round(2), random.normal(size=(rows, 8)).round(3)
    logits = sum(effects) + effects[1] * effects[5] + taste[:, 0] / 2 - np.log(price) / 2
    tag_counts = random.integers(8, size=rows)
    seconds = 1_700_000_000 + np.sort(random.integers(14 * 86_400, size=rows))
    return pa.table(
        {
            "click": (random.logistic(size=rows) < logits).astype(int),
            **{name: values for name, (values, _) in drawn.items()},
            "price": price,
            "age": pa.array(random.uniform(18, 80, rows).round(1), mask=random.random(rows) < 0.1),
            "visits": random.geometric(0.02, rows),
            "discount": random.beta(1, 8, rows).round(3),
            "tags": joined(ids(500, "tag-{}".format, tag_counts.sum())[0], tag_counts, "|"),
            "taste": joined(pa.array(taste.ravel()).cast(pa.string()), np.full(rows, 8), " "),
            "time": pa.array(seconds, pa.timestamp("s")),
        }
    )


def write_libffm_model(path: Path, ids: int, fields: int = 13) -> None:
    """As ffm-train writes it, with k = 4: each block of weights is followed by its accumulators."""
    numbers = np.random.default_rng(0).random((ids, fields, 2, 4), np.float32)
    numbers[:, :, 1] += 1
    with path.open("wb") as file:
        file.write(struct.pack("<iiiB", ids, fields, 4, 1))
        numbers.tofile(file)
