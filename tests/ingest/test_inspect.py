import subprocess
import sys

import pytest
from typer.testing import CliRunner

from skysift.cli.app import app


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("photos/dji_mini4pro_fc8482_black.jpg", ["height_m    unknown", "pitch_deg   -80.0"]),
        ("srt/neo2_nogps.SRT", ["32.8489320", "6 samples"]),
        ("logs/sitl_copter457_guided.tlog", ["--json gives them all"]),
        ("areas/polygon.kml", ["hollow box: 0.", "ha at 37.819"]),
    ],
)
def test_each_kind_of_file_is_shown_in_words(data, name, lines):
    shown = CliRunner().invoke(app, ["inspect", str(data / "formats" / name)]).stdout
    assert all(line in shown for line in lines), shown


def test_a_photo_is_inspected_without_the_heavy_libraries():
    program = "import sys, skysift.ingest.inspection; print(*{'numpy', 'scipy', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
