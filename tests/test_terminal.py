import threading

import tfctr
from tfctr import terminal
from tfctr.serving.sample_request import users_columns


def test_a_silence_is_broken_with_what_the_run_is_doing(monkeypatch):
    said, lines = threading.Event(), []
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(terminal.logger, "propagate", False)
    monkeypatch.setattr(terminal.console, "print", lambda text, **_: (lines.append(text), said.set()))
    with terminal.doing("Searching"), terminal.progress("Training"), terminal.messages_shown():
        assert said.wait(30)
    assert lines[0].startswith("Searching: Training (")


def test_a_rank_request_shares_the_users_columns():
    names = ["item_id", "price", "userId", "user_item_views", "device_type"]
    schema = tfctr.Schema(features=[*map(tfctr.Categorical, names), tfctr.Sequence("seen", shares="item_id")])
    assert users_columns(schema, None) == ["userId", "device_type", "seen"]
    assert users_columns(schema, ["item_id", "price"]) == [*names[2:], "seen"]
