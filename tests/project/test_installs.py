"""Each way to install gives a package that runs the demo, in a clean environment outside the checkout."""

import shutil
import sys
from importlib.metadata import version

import pytest

from tests.project.programs import DEMO, DEMO_TEXT, ROOT, count_training_tokens, run, tokens_by_epoch

pytestmark = [pytest.mark.integration, pytest.mark.timeout(1800)]

INSPECT = """
import importlib.resources, ignite_meters
print(ignite_meters.__file__)
print(importlib.resources.files("ignite_meters").joinpath("py.typed").is_file())
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Commit the working tree to a new repository, and build from that, so that the checkout stays clean."""
    repository, built = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("built")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=repository)
    run(sys.executable, "-m", "build", "--outdir", built, cwd=repository)
    (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{repository.as_uri()}"}


@pytest.fixture
def environment(tmp_path):
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    yield tmp_path / "environment"
    shutil.rmtree(tmp_path / "environment")  # With PyTorch in it, this is too large to leave to pytest's clean-up.


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_clean_install_runs_the_demo(source, sources, environment, tmp_path):
    python = environment / "bin" / "python"
    torch = f"torch=={version('torch').partition('+')[0]}"
    run(python, "-m", "pip", "install", "--no-compile", torch, sources[source], cwd=tmp_path, timeout=1500)
    shutil.copy(DEMO, tmp_path)

    location, is_typed = run(python, "-c", INSPECT, cwd=tmp_path).stdout.splitlines()
    output = run(python, "demo.py", "--epochs", 1, "--output-dir", "log", cwd=tmp_path).stdout
    report = run(environment / "bin" / "ignite-meters", "report", "log", "--html", "page.html", cwd=tmp_path)

    assert location.startswith(str(environment))
    assert is_typed == "True"
    assert report.stdout.startswith("The job has finished")
    assert "install matplotlib" in report.stderr
    assert "Where the time went" in (tmp_path / "page.html").read_text()
    assert tokens_by_epoch(output) == [(1, count_training_tokens(DEMO_TEXT))]
