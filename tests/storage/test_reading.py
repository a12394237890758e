"""Logs in a bucket, and Delta tables."""

import gzip
import lzma

import deltalake
import pandas as pd
import pyarrow as pa
import pytest

import tfctr
from tests.logs import log
from tests.storage.conftest import KEY, SECRET
from tfctr.storage import reading
from tfctr.storage.buckets import StorageError

SCHEMA = tfctr.Schema(label="click", features=[tfctr.Categorical("site"), tfctr.Numeric("price")])
DATED = tfctr.Schema(label="click", features=[tfctr.Categorical("site"), tfctr.Categorical("day")])


def read(source, schema=SCHEMA):
    return [row for batch in tfctr.data.read(source, schema) for row in batch.to_pylist()]


def csv(rows):
    return rows.to_csv(index=False).encode()


def test_every_format_reads_as_its_local_file(store, monkeypatch):
    monkeypatch.setattr(reading, "_EDGE", 2000)
    rows = log(3000)
    files = {
        "a.csv": csv(rows),
        "a b%41+é.csv.gz": gzip.compress(csv(rows)),
        "a.csv.xz": lzma.compress(csv(rows)),
        "a.parquet": rows.to_parquet(row_group_size=500),
        "a.jsonl": rows.to_json(orient="records", lines=True).encode(),
    }
    for name, content in files.items():
        store.put(name, content)
        assert read(f"{store.url}/{name}") == read(rows), name
    store.client.put_object(Bucket=store.bucket, Key="open/a.csv", Body=csv(rows), ACL="public-read")
    assert read(f"gs://{store.bucket}/open") == read(rows)


def test_folders_globs_and_partitions_over_several_pages(store, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "4")
    for day in range(12):
        store.put(f"logs/day={day}/part-0.csv", csv(log(2, day)))
    for key in ("logs/", "logs/day=1/", "logs/_SUCCESS", "logs/_temporary/0/part-0.csv", "logs-old/a.csv"):
        store.put(key, b"" if key.endswith("/") else b"no,data")
    every = [str(day) for day in range(12) for _ in range(2)]
    for pattern, days in {
        "logs": every,
        "logs/": every,
        "logs/**/*.csv": every,
        "logs/day=1?/*": every[-4:],
    }.items():
        assert [row["day"] for row in read(f"{store.url}/{pattern}", DATED)] == days, pattern


def test_absent_things_and_a_refusal_are_named_without_the_credentials(store):
    for url, message in {
        "s3://absent-bucket/logs": "no such bucket",
        f"{store.url}/absent": "no such object or folder",
        f"{store.url}/*.csv": "no data files",
        f"s3://{KEY}:{SECRET}@bucket/a": "cannot hold credentials",
    }.items():
        with pytest.raises(tfctr.InputError, match=message) as raised:
            read(url)
        assert SECRET not in str(raised.value)

    def refuse(method, path, environ, respond):
        respond("403 Forbidden", [])
        return [
            f"<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>".encode()
        ]

    store.intercept = refuse
    with pytest.raises(tfctr.InputError, match=r"refused the request \(InvalidAccessKeyId") as raised:
        read(f"{store.url}/logs")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("failures", [3, 10**6])
def test_a_dropped_connection_is_retried_within_a_bound(name, failures, store):
    store.put(name, csv(log(500)) if name.endswith("csv") else log(500).to_parquet())
    dropped = []

    def drop(method, path, environ, respond):
        if method == "GET" and path.endswith(name) and len(dropped) < failures:
            dropped.append(path)
            environ["werkzeug.socket"].shutdown(2)

    store.intercept = drop
    if failures == 3:
        assert read(f"{store.url}/{name}") == read(log(500))
    else:
        with pytest.raises(StorageError, match="the connection failed"):
            read(f"{store.url}/{name}")
        assert len(dropped) < 50


def test_an_object_that_is_replaced_meanwhile_stops_the_read(store):
    store.put("a.csv", csv(log(50)))
    rows = tfctr.data.read(f"{store.url}/a.csv", SCHEMA)
    store.put("a.csv", csv(log(50, 1)))
    with pytest.raises(tfctr.InputError, match="changed while it was being read"):
        list(rows)


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_delta_table_gives_its_live_rows(in_bucket, store, tmp_path):
    table = f"{store.url}/table" if in_bucket else str(tmp_path / "table")
    options = {"storage_options": {"allow_http": "true"}}
    rows = log(200).assign(day=["a b", "2024-01-02 10:00"] * 100)

    def same(found, frame, schema=DATED):
        return sorted(map(str, found)) == sorted(map(str, read(frame, schema)))

    deltalake.write_deltalake(table, pa.table(rows), partition_by="day", **options)
    deltalake.DeltaTable(table, **options).delete("site = 's1'")
    rows = rows[rows.site != "s1"]
    assert same(read(table, DATED), rows)
    assert len(tfctr.data.read(table, DATED).files) == 2
    more = log(20, 1).assign(day="c", promo="x")
    deltalake.write_deltalake(table, pa.table(more), mode="append", schema_mode="merge", **options)
    promo = tfctr.Schema(label="click", features=[tfctr.Categorical("promo"), tfctr.Categorical("day")])
    assert same(read(table, promo), pd.concat([rows, more]), promo)
    with pytest.raises(tfctr.InputError, match="Pass that folder"):
        read(f"{table}/day=c")


def test_a_scan_has_one_order_and_a_compaction_stops_a_warm_start(train, tmp_path):
    for day in range(8):
        deltalake.write_deltalake(table := str(tmp_path / "table"), pa.table(log(300, day)), mode="append")
    train(table, warm_start=tmp_path / "model")
    deltalake.write_deltalake(table, pa.table(log(20).assign(promo="x")), mode="append", schema_mode="merge")
    assert len({str(read(table)) for _ in range(6)}) == 1
    deltalake.DeltaTable(table).optimize.compact()
    with pytest.raises(tfctr.InputError, match="written by a compaction"):
        train(table, warm_start=tmp_path / "model")
