"""The released versions, and building them and today's version."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# Add a line for each release.
RELEASED_COMMITS = {
    "0.1.0": "d30f870",
}

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troc"
# The same folder as in .ci/run, so that no dependency is built twice.
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or CACHE / "target").resolve()


@dataclass(frozen=True)
class Program:
    """A troc binary."""

    path: Path
    version: str

    @staticmethod
    def at(path: Path) -> "Program":
        printed = subprocess.run([path, "--version"], check=True, stdout=subprocess.PIPE, text=True).stdout
        return Program(path.resolve(), printed.split()[1])


def cargo(folder: Path, *arguments: str, capture: bool = False) -> str:
    environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET)}
    stdout = subprocess.PIPE if capture else None
    ran = subprocess.run(
        ["cargo", *arguments], cwd=folder, env=environment, check=True, stdout=stdout, text=True
    )
    return ran.stdout or ""


def folder_of(version: str) -> Path:
    return TARGET / "upgrade" / f"{version}-{RELEASED_COMMITS[version]}"


def export_source(version: str, folder: Path) -> None:
    """Replaces a folder with the files of a released commit."""
    commit = RELEASED_COMMITS[version]
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, check=False, stdout=subprocess.PIPE)
    if archive.returncode != 0:
        raise SystemExit(
            f"this clone lacks the commit {commit} of version {version}; try `git fetch --unshallow`"
        )
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subprocess.run(["tar", "--extract", "--touch"], cwd=folder, input=archive.stdout, check=True)


def build(source: Path, copy: Path) -> Program:
    # With `--examples`, dependencies get the features that they have in `cargo test --workspace`.
    cargo(source, "build", "--workspace", "--locked", "--bin", "troc", "--examples")
    copy.parent.mkdir(parents=True, exist_ok=True)
    partial = copy.with_suffix(".partial")
    shutil.copy(TARGET / "debug/troc", partial)
    partial.replace(copy)
    return Program.at(copy)


def build_release(version: str) -> Program:
    folder = folder_of(version)
    if (folder / "troc").exists():
        return Program.at(folder / "troc")
    # In one target folder, Cargo tells two checkouts of a crate apart only by their versions.
    if f'\nversion = "{version}"\n' in (REPOSITORY / "Cargo.toml").read_text():
        raise SystemExit(f"version {version} is released, so raise the version in Cargo.toml first")
    export_source(version, folder / "source")
    return build(folder / "source", folder / "troc")


def build_today() -> Program:
    return build(REPOSITORY, TARGET / "upgrade/today/troc")
