"""Runs a released commit's tests of the library crates against today's crates.

The tests get a workspace of their own. Its packages have the released `tests` folders and no library, and
depend on today's crates by path. They also depend on all that today's workspace does, with today's lock
file and profiles, so that Cargo finds every dependency already built.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from releases import REPOSITORY, cargo, export_source, folder_of

LIBRARIES = ["model", "cache", "discovery", "transfer", "scheduler", "runner", "client"]
# The tests' own helpers are taken from the release too.
HELPERS = "troc-hostile"


@dataclass
class Dependency:
    requirement: str
    default_features: bool = False
    features: set[str] = field(default_factory=set)

    def toml(self) -> str:
        defaults = json.dumps(self.default_features)
        features = json.dumps(sorted(self.features))
        return f'{{ version = "{self.requirement}", default-features = {defaults}, features = {features} }}'


def packages(workspace: Path) -> dict[str, Any]:
    metadata = json.loads(cargo(workspace, "metadata", "--no-deps", "--format-version=1", capture=True))
    return {package["name"]: package for package in metadata["packages"]}


def folder(package: dict[str, Any]) -> Path:
    return Path(package["manifest_path"]).parent


def third_party(members: dict[str, Any]) -> dict[str, str]:
    """What the packages take from a registry, as the entries of a manifest."""
    merged: dict[str, Dependency] = {}
    for package in members.values():
        for used in package["dependencies"]:
            if used["source"] is not None:
                dependency = merged.setdefault(used["name"], Dependency(used["req"]))
                dependency.default_features |= used["uses_default_features"]
                dependency.features.update(used["features"])
    return {name: dependency.toml() for name, dependency in merged.items()}


def by_path(path: Path) -> str:
    return f"{{ path = {json.dumps(str(path))} }}"


def write_manifest(package: dict[str, Any], name: str, dependencies: dict[str, str]) -> None:
    lines = ["[package]", f'name = "{name}"', f'version = "{package["version"]}"']
    lines += [f'edition = "{package["edition"]}"', "[dependencies]"]
    lines += [f"{used} = {entry}" for used, entry in sorted(dependencies.items())]
    (folder(package) / "Cargo.toml").write_text("\n".join(lines) + "\n")


def make_workspace(version: str) -> Path:
    workspace = folder_of(version) / "library-tests"
    export_source(version, workspace)
    released = packages(workspace)
    today = packages(REPOSITORY)
    libraries = [f"troc-{name}" for name in LIBRARIES if f"troc-{name}" in released]

    dependencies = third_party(released) | third_party(today)
    dependencies |= {name: by_path(folder(today[name])) for name in libraries}
    helpers = released[HELPERS]
    write_manifest(
        helpers, HELPERS, {used["name"]: dependencies[used["name"]] for used in helpers["dependencies"]}
    )
    dependencies[HELPERS] = by_path(folder(helpers))

    members = []
    for name in libraries:
        package = released[name]
        if (folder(package) / "tests").is_dir():
            shutil.rmtree(folder(package) / "src")
            write_manifest(package, f"released-{name}", dependencies)
            members.append(folder(package).name)

    manifest = (REPOSITORY / "Cargo.toml").read_text()
    profiles = manifest[manifest.index("[profile.") :]
    (workspace / "Cargo.toml").write_text(
        f'[workspace]\nresolver = "3"\nmembers = {json.dumps(members)}\n{profiles}'
    )
    shutil.copy(REPOSITORY / "Cargo.lock", workspace)
    return workspace


def run(version: str) -> None:
    cargo(
        make_workspace(version), "test", "--workspace", "--tests", "--no-fail-fast", "--", "--include-ignored"
    )
