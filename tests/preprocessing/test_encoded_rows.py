import numpy as np

from tfctr.chunks import concatenate
from tfctr.preprocessing import encoded_rows


def test_groups_are_sorted_in_parts_and_stay_whole_in_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded_rows, "SEGMENT_BYTES", 128 * 20)
    monkeypatch.setattr(encoded_rows, "_OPEN_PARTS", 3)
    groups = np.random.default_rng(0).integers(-100, 100, 1000)
    rows = encoded_rows.EncodedRows.write(
        [{"ids": np.arange(1000)[:, None], "groups": groups}], tmp_path / "all"
    )
    rows.sort_by_group()
    found = concatenate(rows)
    assert (
        sorted(found["ids"][:, 0]) == list(range(1000))
        and (groups[found["ids"][:, 0]] == found["groups"]).all()
    )
    assert np.count_nonzero(np.diff(found["groups"])) == len(set(groups)) - 1
    sample = concatenate(rows.thinned(300, tmp_path / "sample"))["groups"]
    assert 200 < len(sample) == np.isin(groups, sample).sum() < 400
