import subprocess
import sys
from pathlib import Path

from tests.releases.surface import commands, surface

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_nothing_has_left_the_public_surface():
    assert sorted(PROMISED - set(surface())) == []


def test_whatever_joins_it_is_listed():
    assert sorted(set(surface()) - PROMISED) == []


def test_every_flag_has_help():
    assert [(words, flag.name) for words, own in commands() for flag in own.params if not flag.help] == []


def test_help_waits_for_no_heavy_library():
    script = (
        "import sys, client.cli, training.cli, triton_repo.cli, export.to_onnx;"
        "print(*{'torch', 'numpy', 'duckdb', 'grpc', 'redis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
