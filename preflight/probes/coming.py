"""What a ROCm plugin that a plan has yet to install would find. Its wheels bring no ROCm, so the node decides."""

from __future__ import annotations

import os

from preflight.analysis.plugins import Backend, active_backend, backends
from preflight.analysis.xla_flags import job_flags
from preflight.matrix import Matrix
from preflight.matrix.loading import gpu_libraries
from preflight.matrix.releases import Build
from preflight.model.snapshot.environment import Environment
from preflight.model.snapshot.libraries import Copy, Gap, Library, library_name
from preflight.model.snapshot.variables import Variables
from preflight.probes.compiler import rocm_tools
from preflight.probes.job import Job
from preflight.probes.library_search import Search

_XLA = "xla_rocm_plugin.so"


def with_coming_rocm(environment: Environment, job: Job, matrix: Matrix) -> Environment:
    """The matrix has the libraries that each published build links to. Where all are found, it has the rest too."""
    backend = active_backend(backends(environment, matrix), "amd")
    build = backend and matrix.first(Build, name=backend.package.name, version=backend.version)
    has_wheels = any(each.via == "site-packages" for each in environment.toolkits.value or ())
    if not (backend and build) or backend.platform != "rocm" or has_wheels:
        return environment
    flags = job_flags(Variables.of(job.environ), environment.flags)
    return environment.replace(
        libraries=_lacking(backend, build, job, matrix),
        compiler=rocm_tools(environment, backend, flags, job, matrix),
    )


def _lacking(backend: Backend, build: Build, job: Job, matrix: Matrix) -> dict[str, Library]:
    search = Search(job.environ, job.python or "", os.uname().machine)
    # The plugins for ROCm 6 do not look in /opt/rocm by themselves.
    runpath = () if backend.major == 6 else ("/opt/rocm/lib",)

    def is_missing(soname: str) -> bool:
        # ROCm's own libraries bring in the system libraries that it bundles.
        return "sysdeps" not in soname and not any(search.copies(soname, (), runpath))

    linked = next(filter(is_missing, build.needed), None)
    xla = Library(
        _XLA,
        Copy(version=backend.version, package=backend.package.name),
        gap=Gap("library", linked, library_name(linked), _XLA) if linked else None,
        targets=build.targets,
        accepts=build.accepts or None,
    )
    if linked:  # the plugin does not load, so it opens nothing
        return {"pjrt": xla}
    opened = (row.sonames.get(str(backend.major)) for row in gpu_libraries(matrix, "rocm").values())
    missing = {library_name(soname): Library(soname) for soname in opened if soname and is_missing(soname)}
    return {"pjrt": xla, **missing} if missing else {}
