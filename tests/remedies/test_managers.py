"""The tool that owns an environment: how it is found on disk, and the commands in its words."""

import json
import os
import shlex
import subprocess

import pytest

from preflight.model.fact import known
from preflight.model.snapshot.environment import Interpreter, Package
from preflight.model.snapshot.manager import Manager
from preflight.probes.manager import with_manager
from tests.builders import jax, nvidia, packages, report_on, snapshot
from tests.remedies.planning import DRIVER_535, RTX_5090, V100

LINUX = '; sys_platform == "linux"'
CONDA = [Package(name, "0.10.2", installer="conda", build="cpu_py312") for name in ("jax", "jaxlib")]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """For an environment at `prefix`, among these files. The directory is written as a dot."""
    monkeypatch.chdir(tmp_path)

    def commands(files, *installed, prefix=".venv", node=DRIVER_535, kind="venv"):
        site = tmp_path / prefix / "lib/python3.12/site-packages"
        site.mkdir(parents=True)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        python = Interpreter("3.12.1", f"{tmp_path}/{prefix}/bin/python", f"{tmp_path}/{prefix}", kind, True)
        environment = packages(*installed, search_path=(str(site),)).replace(python=known(python, "test"))
        report = report_on(snapshot(node, with_manager(environment, {"PATH": os.devnull})))
        commands.script = report.plan
        lines = report.plan.replace(str(tmp_path), ".").splitlines()
        return [" ".join(shlex.split(line)) for line in lines if not line.startswith("#")]

    return commands


def uv_project(tables):
    return {"uv.lock": "", "pyproject.toml": f'[project]\nname = "job"\n{tables}'}


def test_uv_adds_the_gpu_for_linux_alone_and_for_the_pythons_that_have_the_release(plan):
    files = uv_project('requires-python = ">=3.10"\ndependencies = ["jax"]')
    expected = f'uv add --project . jax[cuda12]==0.9.2{LINUX} and python_version >= "3.11"'
    assert plan(files, *jax("0.9.2", None)) == [expected]


def test_uv_replaces_the_extra_where_the_project_has_it_and_keeps_the_line_for_macos(plan):
    gpu = "[\"jax[cuda13]; sys_platform == 'linux'\", \"jax; sys_platform == 'darwin'\"]"
    assert plan(uv_project(f"[project.optional-dependencies]\ngpu = {gpu}"), *jax("0.9.2", "cuda13")) == [
        "uv pip uninstall --python ./.venv/bin/python jax-cuda13-plugin jax-cuda13-pjrt",
        "uv remove --project . --frozen --optional gpu jax",
        "uv add --project . --optional gpu jax[cuda12]==0.9.2; sys_platform == 'linux' jax; sys_platform == 'darwin'",
    ]


def test_a_projects_own_pin_is_edited_in_every_table(plan):
    files = uv_project(
        'dependencies = ["jax[cuda12]==0.4.28"]\n[dependency-groups]\ntpu = ["jax[tpu]==0.4.28"]'
    )
    own = Package("job", "1", requires=("jax[cuda12]==0.4.28",))
    assert plan(files, *jax("0.4.28"), own, node=nvidia(RTX_5090)) == [
        "uv remove --project . --frozen jax",
        "uv remove --project . --frozen --group tpu jax",
        "uv add --project . --frozen --group tpu jax[tpu]==0.4.33",
        "uv add --project . jax[cuda12]==0.4.33",
    ]


def test_nothing_is_run_while_a_constraint_of_uvs_is_in_the_way(plan):
    files = uv_project('[tool.uv]\nconstraint-dependencies = ["jax<0.4.30"]')
    assert plan(files, *jax("0.4.28"), node=nvidia(RTX_5090)) == []


def test_another_environment_beside_a_uv_project_is_not_the_projects(plan):
    (line,) = plan(uv_project(""), *jax("0.9.2", None), prefix="other")
    assert line == "./other/bin/python -m pip install jax[cuda12]==0.9.2"


def test_a_manifest_that_cannot_be_read_still_gets_the_projects_tool(plan):
    assert plan({"uv.lock": "", "pyproject.toml": "["}, *jax("0.9.2", None))[0].startswith("uv add")


def test_poetry_keeps_its_environments_elsewhere(plan):
    files = {"poetry.lock": "", "pyproject.toml": '[tool.poetry.group.ml.dependencies]\njax = "^0.9"'}
    installed = [*jax("0.9.2", None), Package("jaxlib", "0.9.2", installer="Poetry 2.1.0")]
    assert plan(files, *installed, prefix="cache/job-py3.12") == [
        "VIRTUAL_ENV=./cache/job-py3.12 poetry -C . add --group ml jax[cuda12]==0.9.2"
    ]


def test_pixi_is_told_of_cuda(plan, tmp_path):
    record = json.dumps({"manifest_path": f"{tmp_path}/pixi.toml", "environment_name": "default"})
    files = {".pixi/envs/default/conda-meta/pixi": record, "pixi.toml": '[dependencies]\njax = "*"'}
    assert plan(files, *jax("0.10.2", None), *CONDA, prefix=".pixi/envs/default", kind="conda") == [
        "pixi workspace --manifest-path . system-requirements add cuda 12",
        "CONDA_OVERRIDE_CUDA=12.2 pixi add --manifest-path . jax==0.10.2 jaxlib=0.10.2=cuda* cuda-version=12.*",
    ]


def test_the_conda_that_made_the_environment_gets_conda_forges_names(plan):
    files = {"env/conda-meta/history": "# cmd: /opt/bin/micromamba create -p env jax\n"}
    assert plan(files, *jax("0.10.2", None), *CONDA, prefix="env", kind="conda", node=nvidia(V100)) == [
        "CONDA_OVERRIDE_CUDA=13.0 micromamba install -y --prefix ./env -c conda-forge"
        " jax==0.10.2 cudnn=9.10.* jaxlib=0.10.2=cuda* cuda-version=12.*"
    ]


def test_the_channel_is_asked_for_the_projects_release_before_jax_moves(plan):
    installed = [*jax("0.7.1", None), *(each.replace(version="0.7.1") for each in CONDA)]
    (line,) = plan({"env/conda-meta/history": ""}, *installed, prefix="env", kind="conda")
    first, second = line.split(" || ")
    assert "jax==0.7.1 jaxlib=0.7.1=cuda*" in first
    assert "jaxlib=0.9.0=cuda*" in second


def edited(plan, path):
    (line,) = [line for line in plan.script.splitlines() if line.startswith("sed ")]
    subprocess.run(["sh", "-ec", line], check=True)
    return path.read_text().splitlines()


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_requirements_beside_an_environment_are_changed_with_it(plan, tmp_path, end):
    lines = [
        "# jax[cuda13]==0.9.2",
        "jax[cuda13]==0.9.2  # ours",
        "jaxtyping",
        "jax; sys_platform == 'darwin'",
    ]
    plan({"requirements.txt": end.join(lines)}, *jax("0.9.2", "cuda13"))
    expected = [lines[0], "jax[cuda12]==0.9.2", *lines[2:]]
    assert edited(plan, tmp_path / "requirements.txt") == expected
    assert edited(plan, tmp_path / "requirements.txt") == expected  # pasted twice


def test_a_frozen_list_gets_every_new_package(plan, tmp_path):
    plan({"requirements.txt": "\n".join(jax("0.9.2", None))}, *jax("0.9.2", None))
    names = {line.partition("==")[0] for line in edited(plan, tmp_path / "requirements.txt")}
    assert {"jax", "jaxlib", "numpy", "jax-cuda12-plugin", "jax-cuda12-pjrt", "nvidia-cudnn-cu12"} <= names


def test_the_environment_yml_of_that_name_is_changed_with_it(plan, tmp_path):
    start = ["name: job", "dependencies:", "  - python=3.12"]
    files = {"environment.yml": "\n".join([*start, "  - conda-forge::jax=0.10.2", "  - pip:", "    - tqdm"])}
    plan(files, *jax("0.10.2", None), *CONDA, prefix="envs/job", kind="conda")
    new = ["  - jax==0.10.2", "  - jaxlib=0.10.2=cuda*", "  - cuda-version=12.*"]
    assert edited(plan, tmp_path / "environment.yml") == [*start, *new, "  - pip:", "    - tqdm"]


@pytest.mark.parametrize(
    ("prefix", "text"),
    [
        ("elsewhere/env", "jax==0.9.2"),
        (".venv", "jax==0.9.2 --hash=sha256:00"),
        (".venv", "# autogenerated by uv\njax==0.9.2"),
        (".venv", "-r base.txt\njax==0.9.2"),
        (".venv", "\ufeffjax==0.9.2"),
    ],
)
def test_a_file_that_lines_cannot_change_is_only_named(plan, prefix, text):
    assert len(plan({"requirements.txt": text}, *jax("0.9.2", None), prefix=prefix)) == 1
    assert "Make the same change in" in plan.script


def test_the_systems_python_is_left_alone(plan):
    lines = plan(
        {"usr/lib/python3.12/EXTERNALLY-MANAGED": ""}, *jax("0.9.2", None), prefix="usr", kind="system"
    )
    assert lines == [
        "./usr/bin/python -m venv .venv-jax",
        ". .venv-jax/bin/activate",
        ".venv-jax/bin/python -m pip install jax[cuda12]==0.9.2",
    ]


@pytest.mark.parametrize(
    ("refusal", "installed"),
    [
        ("own", []),
        ("shared", [*jax("0.6.2"), "dm-haiku==0.0.13"]),
        ("read-only", [*jax("0.6.2"), "dm-haiku==0.0.13"]),
    ],
)
def test_a_warning_changes_nothing_where_nothing_may_be_written(refusal, installed):
    report = report_on(snapshot(environment=packages(*installed, manager=Manager(refusal=refusal))))
    assert report.remaining
    assert all(line.startswith("#") for line in report.plan.splitlines())
