"""Top-k measures among sampled items say so, wherever they are shown."""

import re

import numpy as np

import tfctr
from tests.logs import QUICK, log
from tfctr.cli.printing import print_metrics
from tfctr.evaluation import scoring
from tfctr.evaluation.exports import evaluate_export
from tfctr.registry import TASKS


def test_the_results_the_terminal_and_the_report_say_sampled(tmp_path, capsys):
    test = log(300, seed=1)
    options = {"label": "click", "item": "ad", "epochs": 1, "test": test, **QUICK}
    result = tfctr.train(log(1500), output=tmp_path / "model", **options)
    for measures in (*result.scores.values(), evaluate_export(result.version, test)):
        assert measures["sampled_negatives"] == 99 and 0 < measures["recall@10"] < 1
    print_metrics("test", result.metrics)
    printed = capsys.readouterr().out
    assert f"({test.click.sum()} positives, each among 99 sampled items)" in printed
    for text in (printed, result.report.read_text(encoding="utf-8")):
        assert set(re.findall(r"(\w+ )?(?:recall|ndcg)@", text.lower())) == {"sampled "}


def test_logged_negatives_are_not_called_sampled(capsys):
    scored = {"labels": np.array([1, 0]), "predictions": np.array([2.0, 1.0]), "groups": np.zeros(2)}
    print_metrics("test", scoring.measure(TASKS["ranking"](), scored))
    assert capsys.readouterr().out == "test (2 rows): group AUC 1.0000, NDCG@10 1.0000, recall@10 1.0000\n"


def test_an_export_that_gives_logits_has_an_auc_and_no_log_loss():
    found = scoring.measure(
        TASKS["binary"](), {"labels": np.array([1, 0]), "predictions": np.array([-2.0, -3.0])}
    )
    assert found["auc"] == 1 and np.isnan([found["log_loss"], found["calibration"]]).all()
