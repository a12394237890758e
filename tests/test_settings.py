from pathlib import Path

import pytest

from tfctr import InputError, Settings


@pytest.mark.parametrize(
    ("name", "given", "setting"),
    [
        ("hidden_units", "400, 200", (400, 200)),
        ("hidden_units", [8], (8,)),
        ("ignore", "a, b c,", ("a", "b c")),
        ("ignore", ["a,b"], ("a,b",)),
        ("label", 0, "0"),
        ("ignore", 0, ("0",)),
        ("ignore", range(2), ("0", "1")),
        ("training_only", {3: 1}, {"3": "1"}),
        ("model", "FFM", "ffm"),
        ("l2", "1e-4", 1e-4),
        ("label_delay", "1.5h", 5400),
        ("training_only", "position=1,a=b=c", {"position": "1", "a=b": "c"}),
        ("output", Path("models"), "models"),
    ],
)
def test_an_option_is_the_same_as_text_and_as_a_value(name, given, setting):
    assert getattr(Settings(**{name: given}), name) == setting
    assert Settings(**{name: setting}) == Settings(**{name: given})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("epochs", 0),
        ("epochs", 2.5),
        ("epochs", True),
        ("l2", -1),
        ("learning_rate", "nan"),
        ("dropout", 1),
        ("negative_rate", 0),
        ("model", "xgboost"),
        ("hidden_units", "400,x"),
        ("label_delay", "soon"),
        ("training_only", "position"),
        ("force", "no"),
        ("label", 3.5),
        ("order", 3),
        ("forget_after", "7d"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=name):
        Settings(**{name: value}).check_all_are_used()


def test_settings_survive_their_file_and_options_win_over_it(tmp_path):
    settings = Settings(label="y", hidden_units="8,4", refit=False, training_only={"a": 1}, label_delay="2d")
    settings.save(tmp_path / "run.toml")
    assert Settings.of(tmp_path / "run.toml") == settings
    merged = Settings.of(tmp_path / "run.toml", label="z", hidden_units=None)
    assert (merged.label, merged.hidden_units) == ("z", (8, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch-sise = 1", r'run\.toml.*Did you mean "batch_size"'),
        ("format_version = 99", "format version 99"),
    ],
)
def test_a_config_file_that_is_not_understood_is_refused(text, message, tmp_path):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Settings.of(tmp_path / "run.toml")


def test_training_rows_are_kept_outside_the_folder_that_is_served(tmp_path):
    assert not Settings(output=tmp_path / "model").work_folder.is_relative_to(tmp_path / "model")


@pytest.mark.parametrize("rows", [{"email": ["a@example.com"]}, ({"email": "a@example.com"},)])
def test_rows_held_in_memory_are_no_part_of_the_config_that_an_export_carries(rows):
    config = Settings(validation=rows, test="test.csv").get_config()
    assert config == Settings().get_config() | {"test": "test.csv"}
