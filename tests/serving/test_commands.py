import json
import shutil
import subprocess

import pandas as pd
import pytest
import typer
import urllib3
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import tfctr
from tests.serving.logs import COLUMNS
from tfctr.cli.export import export
from tfctr.cli.request import request
from tfctr.cli.versions import versions
from tfctr.errors import InputError


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("options", "signature", "users"), [([], "serving_default", 2), (["--rank"], "rank", 1)]
)
def test_the_printed_body_works(options, signature, users, version, server):
    body = run(request, version.parent, "--json", *options)
    assert (json.loads(body)["signature_name"], len(json.loads(body)["inputs"]["user"])) == (signature, users)
    reply = urllib3.request("POST", f"{server.addresses['rest']}/v1/models/ctr:predict", body=body.encode())
    assert_allclose(reply.json()["outputs"][0], tfctr.load(version).predict(first_row(body)), atol=1e-5)


def first_row(body):
    return {name: values[:1] for name, values in json.loads(body)["inputs"].items()}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_printed_curl_line_works_and_keeps_values_as_text(version, server, tmp_path):
    frame = pd.DataFrame(COLUMNS | {"user": ["'; touch hacked; '", None, "$(touch hacked)", "<script>"]})
    frame.to_parquet(tmp_path / "rows.parquet")
    printed = run(request, version, tmp_path / "rows.parquet", "--rows", 3, "--url", server.addresses["rest"])
    line = printed.splitlines()[-1] + " --noproxy '*'"
    reply = json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path))
    assert_allclose(reply["outputs"], tfctr.load(version).predict(frame)[:3], atol=1e-5)
    assert server.requests[0][1]["user"].tolist() == ["'; touch hacked; '", "", "$(touch hacked)"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_curl_line_works_for_a_body_longer_than_an_argument_may_be(version, server, tmp_path):
    pd.DataFrame(COLUMNS | {"user": ["%d\\n" * 20_000] * 4}).to_parquet(tmp_path / "rows.parquet")
    printed = run(request, version, tmp_path / "rows.parquet", "--url", server.addresses["rest"])
    line = printed.splitlines()[-1] + " --noproxy '*'"
    assert len(json.loads(subprocess.check_output("sh", input=line.encode()))["outputs"]) == 2
    assert server.requests[0][1]["user"][0] == "%d\\n" * 20_000


def test_shared_columns_may_have_spaces_around_them(version):
    inputs = json.loads(run(request, version, "--shared", "user, a b", "--json"))["inputs"]
    assert [name for name, values in inputs.items() if len(values) == 1] == ["user", "a b"]


def test_an_unknown_shared_column_is_named(version):
    with pytest.raises(InputError, match='no column "usr"'):
        run(request, version, "--shared", "usr")


def test_export_label_roll_back_and_prune(version, tmp_path):
    folder = shutil.copytree(version.parent, tmp_path / "ctr")
    assert run(export, folder, "--quantize", "int8", "--deploy") == f"{folder / '2'}\n"
    assert (folder / "compose.yaml").is_file()
    listing = run(versions, folder, "--rollback", "--label", "small=2", "--keep", 1)
    assert [[line.split()[0], *line.split()[3:]] for line in listing.splitlines()[2:]] == [
        ["2", "DeepFM", "int8", "rolled", "back", "small"],
        ["3", "DeepFM", "float32", "served,", "rollback", "of", "2", "to", "1"],
    ]
    with pytest.raises(InputError, match="NAME=VERSION"):
        run(versions, folder, "--label", "stable")


def test_the_old_path_of_an_archived_version_still_works_as_the_model(version, tmp_path):
    folder = tmp_path / "ctr"
    for number in "123":
        shutil.copytree(version, folder / number)
    run(versions, folder, "--deploy")
    assert not (folder / "1").exists()
    assert "/v1/models/ctr:predict" in run(request, folder / "1")
    assert run(export, folder / "1") == f"{folder / '4'}\n"


def test_an_export_that_cannot_be_deployed_is_not_published(version, tmp_path):
    (tmp_path / "2024").mkdir()
    with pytest.raises(InputError, match="2024 is not a version"):
        run(export, version, "--output", tmp_path, "--deploy")
    assert [path.name for path in tmp_path.iterdir()] == ["2024"]
