"""What an editor, a type checker and a Python caller see."""

import inspect
import subprocess
import sys

import pytest

import tfctr
from tests.write_stubs import PACKAGE, stubs

SCRIPT = """
import tfctr
from tfctr.sklearn import CTRClassifier

result = tfctr.train("log.csv", label="click", model="fm", hidden_units=[64, 32], label_delay="7d")
auc: float = result.metrics["auc"]
tfctr.train("log.csv", label="click", embeding_dim=8)  # wrong
tfctr.train("log.csv", epochs="many")  # wrong
CTRClassifier(epochs=3).fit([[1]], [1]).predict_proba([[1]])
CTRClassifier(epocs=3)  # wrong
tfctr.Categorical("site", min_cont=2)  # wrong
tfctr.load("model").predcit  # wrong
tfctr.metrics.auc([1], [0.5]).upper()  # wrong
"""


def test_the_stubs_are_up_to_date():
    for path, text in stubs().items():
        assert path.read_text(encoding="utf-8") == text, "Run tests/write_stubs.py."
    assert inspect.signature(tfctr.train).parameters["negatives"].default == 4


@pytest.mark.slow
def test_a_type_checker_catches_a_users_mistakes(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    found = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(line.split(":")[1]) for line in found.splitlines() if ": error:" in line} == wrong, found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding_dim": 0}, "embedding_dim must be a whole number"),
        ({"model": "fm", "hidden_units": [8, 4]}, 'hidden_units="8,4" needs model="deepfm" or'),
        ({"numeric": "--site"}, 'column "--site" is'),
    ],
)
def test_an_error_names_the_python_argument(options, message):
    with pytest.raises(tfctr.InputError) as raised:
        tfctr.train({"--site": ["a", "b"], "click": [0, 1]}, label="click", **options)
    assert message.removesuffix(" is") in str(raised.value)
