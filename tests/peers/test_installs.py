"""vlaprof as users install it, and its server in an environment that does not have it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support import QUICK, ROOT, vlaprof, write_policy

pytestmark = pytest.mark.peers

PARTS = ("loadgen", "profiler", "protocols", "servers")
PIP = (sys.executable, "-m", "pip")


def shell(*command, **variables):
    """Without our own PYTHONPATH, through which the checkout could stand in for the installed copy."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, env=environment
    ).stdout


def files_in(repository):
    listing = shell("git", "-C", repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [Path(name) for name in listing.split("\0") if name and (repository / name).exists()]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that changes which are not yet committed are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for path in files_in(ROOT):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, folder / path, follow_symlinks=False)
    git = ("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    shell(*git, "init", "--quiet")
    shell(*git, "add", "--all")
    shell(*git, "commit", "--quiet", "--no-gpg-sign", "--message", "The working tree")
    return folder


@pytest.fixture(scope="module")
def package_files(repository):
    """What an installed copy must hold, sorted."""
    names = []
    for path in files_in(repository):
        if path.parts[0] in PARTS:
            names.append(f"vlaprof/{path}")
        elif path.parts[0] == "src" and not (repository / path).is_symlink():
            names.append(str(path.relative_to("src")))
    return sorted(names)


def source_zip(repository):
    """What a code host's download gives."""
    path = Path("source.zip").absolute()
    shell("git", "-C", repository, "archive", "--prefix", "vlaprof-main/", "--output", path, "HEAD")
    return path


def tree_with_links(repository):
    shell("git", "clone", "--quiet", repository, "clone")
    return Path("clone").absolute()


def tree_with_text_for_links(repository):
    with zipfile.ZipFile(source_zip(repository)) as archive:
        archive.extractall()
    tree = Path("vlaprof-main").absolute()
    assert (tree / "src/vlaprof/profiler").is_file()
    return tree


def tree_without_links(repository):
    tree = tree_with_links(repository)
    for part in PARTS:
        (tree / "src/vlaprof" / part).unlink()
    return tree


each_tree = pytest.mark.parametrize("make_tree", [tree_with_links, tree_with_text_for_links, tree_without_links])


def wheel(source):
    shell(*PIP, "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", source)
    return next(Path("dist").glob("*.whl")).absolute()


def sdist(source):
    shell(sys.executable, "-m", "uv", "build", "--quiet", "--sdist", "--out-dir", "dist", source)
    return next(Path("dist").glob("*.tar.gz")).absolute()


def git_url(repository):
    return f"git+{repository.as_uri()}"


def files_of_wheel(path):
    with zipfile.ZipFile(path) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


@each_tree
@pytest.mark.parametrize("through_sdist", [False, True], ids=["directly", "through_sdist"])
def test_a_wheel_holds_the_same_files_whatever_became_of_the_links(repository, package_files, make_tree, through_sdist):
    tree = make_tree(repository)
    shell(sys.executable, "-m", "compileall", "-q", tree / "src", tree / "servers")
    source = sdist(tree) if through_sdist else tree
    assert files_of_wheel(wheel(source)) == package_files


def test_the_dockerfile_copies_all_that_a_wheel_needs(repository, package_files):
    let_through = (repository / ".dockerignore").read_text().splitlines()
    image = Path("image").absolute()
    image.mkdir()
    for line in (repository / "deploy/Dockerfile").read_text().splitlines():
        if line.startswith("COPY "):
            for name in line.split()[1:-1]:
                assert f"!{name}" in let_through
                shell("cp", "-RP", repository / name, image)
    assert files_of_wheel(wheel(image)) == package_files


@pytest.mark.parametrize("requirement", [source_zip, wheel, sdist, git_url])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(repository, package_files, requirement):
    target = Path("target").absolute()
    shell(*PIP, "install", "--quiet", "--no-deps", "--no-compile", "--target", target, requirement(repository))
    installed = [str(path.relative_to(target)) for path in (target / "vlaprof").rglob("*") if path.is_file()]
    assert sorted(installed) == package_files

    program = "import vlaprof.profiler; print(vlaprof.profiler.__file__)"
    assert shell(sys.executable, "-c", program, PYTHONPATH=str(target)).startswith(str(target))
    assert "20 requests" in shell(target / "bin/vlaprof", "run", "demo", *QUICK, PYTHONPATH=str(target))


@each_tree
def test_make_installs_an_editable_copy_whatever_became_of_the_links(repository, make_tree):
    tree = make_tree(repository)
    # The new environment sees our packages, so that pip has none to download.
    shell(sys.executable, "-m", "venv", tree / ".venv")
    (site_packages,) = tree.glob(".venv/lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shell("make", "-C", tree, f"PYTHON={sys.executable}", ".venv/installed")

    (tree / "profiler/added_later.py").touch()
    shell(tree / ".venv/bin/python", "-c", "import vlaprof.profiler.added_later")
    assert "20 requests" in shell(tree / ".venv/bin/vlaprof", "run", "demo", *QUICK)


def test_the_declared_dependencies_are_enough_for_the_demo(repository):
    shell(sys.executable, "-m", "venv", "env")
    shell("env/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", wheel(repository))
    assert "20 requests" in shell("env/bin/vlaprof", "run", "demo", *QUICK)


def test_the_server_runs_on_its_oldest_needs_and_sees_nothing_else_of_ours(peer_python):
    load = "import importlib.util as util; assert not any(map(util.find_spec, ['torch', 'yaml', 'psutil', 'typer']))"
    result = vlaprof("run", write_policy(load=load), *QUICK, "--python", peer_python("oldest"), "--json")
    assert result.code == 0
    assert result.json["versions"]["numpy"].startswith("1.")
