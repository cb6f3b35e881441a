"""Real virtual environments that borrow this one's third-party packages, but not its envprof."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
BUILD_INPUTS = ["pyproject.toml", "README.md", ".gitignore", "envprof", "startup", "sitecustomize_example"]


def clean_environ(**variables):
    # Git's variables, as a hook sets them, would point the commands below at the real checkout.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PROF_", "PYTHON", "PIP_", "GIT_"))}
    return {
        **kept,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        **variables,
    }


def run(*argv, cwd, status=0, **variables):
    done = subprocess.run(
        argv, cwd=cwd, env=clean_environ(**variables), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Venv:
    def __init__(self, folder, borrowed):
        self.root = folder / "venv"
        self.work = folder / "work"
        self.work.mkdir()
        venv.create(self.root, symlinks=True)
        self.interpreter = self.root / "bin" / "python"
        self.site_packages = next(self.root.glob("lib/python*/site-packages"))
        (self.site_packages / "borrowed.pth").write_text(f"{borrowed}\n")

    def python(self, *arguments, **keywords):
        return run(self.interpreter, *arguments, **{"cwd": self.work, **keywords})

    def envprof(self, *arguments, **keywords):
        return run(self.root / "bin" / "envprof", *arguments, cwd=self.work, **keywords)

    def install(self, *arguments):
        self.python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", *arguments)

    def files(self):
        return {str(path.relative_to(self.root)) for path in self.root.rglob("*")}

    def is_armed(self, *flags, **variables):
        """Looks without importing envprof, which would arm it."""
        program = "import sys; b = sys.modules.get('envprof.bootstrap'); print(bool(b and b._armed))"
        done = self.python(*flags, "-c", program, **variables)
        assert done.stderr == ""
        return {"True\n": True, "False\n": False}[done.stdout]


@pytest.fixture(scope="session")
def borrowed(tmp_path_factory):
    """Links to the installed packages. With envprof among them, no test here could fail."""
    folder = tmp_path_factory.mktemp("borrowed")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "envprof" not in path.name and path.name != "__pycache__":
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def env(tmp_path, borrowed):
    made = Venv(tmp_path, borrowed)
    assert "No module named 'envprof'" in made.python("-c", "import envprof", status=1).stderr
    return made


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A git repository that holds the working tree's sources."""
    folder = tmp_path_factory.mktemp("source")
    for name in BUILD_INPUTS:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Sources"]):
        run(*git, *arguments, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    """Built by way of the sdist, which shows that the sdist is complete."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built
