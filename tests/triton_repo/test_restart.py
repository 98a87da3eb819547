"""What a restarted `retrieval-server` serves."""

import shutil

import pytest

from client import Client
from retrieval.errors import ArtifactError
from retrieval.model.formats import BUNDLE
from tests.commands import run
from tests.servers import port_flags, started
from triton_repo.control import home_of
from triton_repo.last_deployed import last_deployed, remembering


def served_on(port):
    with Client(f"127.0.0.1:{port}", timeout=60) as client:
        return client.recommend("1").bundle


def overwrite(folder, bundle):
    shutil.rmtree(folder)
    shutil.copytree(bundle, folder)


def test_a_restart_serves_what_was_deployed_until_its_bundle_changes(made, tmp_path):
    first, second, third = (made(kind).bundle for kind in ("default", "paper", "hierec"))
    flagged = shutil.copytree(first, tmp_path / "bundle")
    deployed = shutil.copytree(second, tmp_path / "next")
    port, flags = port_flags()
    with started(flagged, ports=(port, flags), keep_deployed=True):
        run("retrieval-server", "deploy", deployed, "--grpc-port", port)
    shutil.rmtree(deployed)
    with started(flagged, ports=(port, flags), keep_deployed=True):
        assert served_on(port) == BUNDLE.identity(second)
    overwrite(flagged, third)
    with started(flagged, ports=(port, flags)):
        assert served_on(port) == BUNDLE.identity(third)
        overwrite(flagged, first)  # The deployment that has been passed over does not come back.
        assert last_deployed(flagged, home_of(port)) is None


@pytest.fixture
def flagged(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle").resolve()


@pytest.fixture
def home(made, flagged, tmp_path):
    """Of a server on which the paper's bundle has been deployed over `flagged`."""
    with remembering(made("paper").bundle, flagged, tmp_path / "server"):
        pass
    return tmp_path / "server"


def test_another_folder_wins_even_with_the_same_bundle(bundle, home):
    assert last_deployed(bundle, home) is None


def test_the_same_bundle_written_again_or_removed_is_no_change(made, bundle, flagged, home):
    overwrite(flagged, bundle)
    assert BUNDLE.identity(last_deployed(flagged, home)) == BUNDLE.identity(made("paper").bundle)
    shutil.rmtree(flagged)
    assert BUNDLE.identity(last_deployed(flagged, home)) == BUNDLE.identity(made("paper").bundle)


def test_a_rollback_outlasts_the_export_that_it_undid(made, bundle, flagged, home):
    overwrite(flagged, made("hierec").bundle)
    with remembering(bundle, flagged, home):
        pass
    assert BUNDLE.identity(last_deployed(flagged, home)) == BUNDLE.identity(bundle)


def test_a_deployment_that_fails_leaves_the_one_before(made, flagged, home):
    with pytest.raises(KeyboardInterrupt), remembering(made("hierec").bundle, flagged, home):
        raise KeyboardInterrupt
    assert BUNDLE.identity(last_deployed(flagged, home)) == BUNDLE.identity(made("paper").bundle)


def test_a_damaged_copy_is_not_passed_over_in_silence(flagged, home):
    (last_deployed(flagged, home) / "encoder.onnx").write_bytes(b"")
    with pytest.raises(ArtifactError, match=r"Remove .*deployed-to-server"):
        last_deployed(flagged, home)
