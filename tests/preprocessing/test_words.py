import numpy as np
import pyarrow as pa
import pytest

from tfctr.native.words import distinct_words


@pytest.mark.parametrize("seed", range(5))
def test_words_are_those_of_splitting_each_line(seed):
    random = np.random.default_rng(seed)
    lines = ["".join(random.choice([*"00000001é! "], random.integers(40))) for _ in range(300)]
    words, positions, bounds = distinct_words(pa.array(["skipped", *lines, "", "too"])[1:-1])
    words = words.to_pylist()
    found = [[words[i] for i in own] for own in np.split(positions, bounds[1:-1])]
    assert found == [line.split() for line in [*lines, ""]]
    assert len(set(words)) == len(words)


@pytest.mark.parametrize("lines", [[], [""], [" ", ""]])
def test_no_words(lines):
    words, positions, bounds = distinct_words(pa.array(lines, pa.string()))
    assert (len(words), len(positions), bounds.tolist()) == (0, 0, [0] * (len(lines) + 1))
