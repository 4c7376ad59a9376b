import re
import sys

import pytest

from tests.project.programs import ROOT, run

pytestmark = pytest.mark.integration


def test_example_blames_the_data_until_the_images_are_shrunk_once(tmp_path):
    output = run(sys.executable, ROOT / "examples" / "bottleneck.py", cwd=tmp_path).stdout

    # The run in between, with loader workers, gets a verdict that depends on how many cores are free.
    first, _, last = re.findall(r"samples/s +bottleneck: (\w+)", output)
    assert (first, last) == ("data", "compute")
    assert "workers" in output.partition("=== With loader workers")[0]
