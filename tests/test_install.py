"""Each way to install Specwatch gives all of it, and the tools work on a fresh clone."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support.processes import ROOT, free_port
from tests.support.sources import PARTS

NOT_SHIPPED = (
    "alerts/generated/",
    "dashboards/generated/",
    "serving/chart/",
    "serving/kustomize/",
    "serving/lab/runs/",
)
pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it would be committed, in a repository of its own."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name, follow_symlinks=False)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]):
        run(*git, "-c", "core.compression=0", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def shipped(repository):
    """Every file that an installation must have."""
    return sorted(
        f"specwatch/{name.removeprefix('specwatch/')}"
        for name in run("git", "ls-files", cwd=repository).splitlines()
        if name.partition("/")[0] in {*PARTS, "specwatch"} and not name.startswith(NOT_SHIPPED)
        if not (repository / name).is_symlink()
    )


@pytest.fixture
def clone(repository, tmp_path):
    run("git", "clone", repository, "clone", cwd=tmp_path)
    return tmp_path / "clone"


class Environment:
    """An empty one, which borrows our libraries but not our editable Specwatch."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        [self.packages] = folder.glob("lib/*/site-packages")
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, *what, cwd=None):
        offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
        pip = (self.python, "-m", "pip", "install", "--ignore-installed", "--no-compile")
        run(*pip, *offline, *what, cwd=cwd or self.folder)

    def files(self):
        """To be asked before anything has run, which would add bytecode."""
        paths = filter(lambda path: path.is_file(), (self.packages / "specwatch").rglob("*"))
        return sorted(str(path.relative_to(self.packages)) for path in paths)

    def works_from(self, source):
        """Its command line runs, and it can write the tap for an engine."""
        run(self.folder / "bin/specwatch", "generate", "--out", "generated", cwd=self.folder)
        script = (
            "import pathlib, specwatch.serving.tap.volume as volume;"
            "volume.write_tap(pathlib.Path('volume')); print(volume.__file__)"
        )
        assert run(self.python, "-c", script, cwd=self.folder).startswith(str(source))
        plugin = "import specwatch_tap.serving.tap.vllm.plugin"
        run(self.python, "-c", plugin, cwd=self.folder / "volume")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


def files_in_the_wheel(source, *flags):
    run(sys.executable, "-m", "build", "--no-isolation", *flags, cwd=source)
    [wheel] = source.glob("dist/*.whl")
    return sorted(name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name)


def test_a_wheel_that_is_built_from_the_sdist_holds_every_file_once(clone, shipped):
    assert files_in_the_wheel(clone) == shipped  # without flags, `build` goes by way of the sdist


def test_so_does_a_wheel_that_is_built_from_what_docker_is_given(clone, shipped):
    rules = (clone / ".dockerignore").read_text().splitlines()
    for path in list(clone.iterdir()):
        if f"!{path.name}" not in rules:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert files_in_the_wheel(clone, "--wheel") == shipped


def test_it_installs_from_a_git_url(repository, environment, shipped):
    environment.install(f"git+{repository.as_uri()}")
    assert environment.files() == shipped
    environment.works_from(environment.packages)


def test_an_editable_install_runs_the_clones_files(clone, environment):
    environment.install("--editable", clone)
    environment.works_from(clone)


def test_a_clone_still_works_after_pip_has_installed_it(clone, environment, shipped, processes):
    environment.install(".", cwd=clone)
    assert environment.files() == shipped
    assert (clone / "build").is_dir()

    address = f"127.0.0.1:{free_port()}"
    replay = (environment.python, "-m", "specwatch.serving.replay", "--listen", address)
    processes.start("replay", *replay, cwd=clone, ready=f"http://{address}/health")

    run(sys.executable, "-m", "ruff", "check", cwd=clone)
    if (ROOT / ".mypy_cache").exists():  # it saves a minute, and mypy checks that it still holds
        shutil.copytree(ROOT / ".mypy_cache", clone / ".mypy_cache")
    run(environment.python, "-m", "mypy", cwd=clone)
