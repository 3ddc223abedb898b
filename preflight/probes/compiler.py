"""The assembler, linker and device library that XLA would pick."""

from __future__ import annotations

import os
from collections.abc import Iterator

from preflight.analysis.plugins import Backend
from preflight.analysis.xla_flags import SplitFlags, job_flags
from preflight.binaries.elf import Elf
from preflight.binaries.source import UnknownBinary
from preflight.matrix import Matrix
from preflight.matrix.loading import BehaviourName, behaviour, behaviour_values, cuda_wheels
from preflight.model.fact import Fact, absent, known, unknown
from preflight.model.snapshot.compiler import Assembler, Compiler, Tool
from preflight.model.snapshot.environment import Environment
from preflight.model.snapshot.variables import Variables
from preflight.probes.cuda_programs import examine
from preflight.probes.job import Job
from preflight.probes.libraries import xla_library
from preflight.probes.library_search import same_file, tidy
from preflight.probes.ownership import Owners, file_size, package_directories
from preflight.versions import matches

_PARALLEL = "xla_gpu_enable_llvm_module_compilation_parallelism"
_DRIVER_FALLBACK = "xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"
_MAX_TRIED = 16
Place = tuple[str, str]  # a toolkit's directory, and what led to it


def with_compiler(environment: Environment, backend: Backend | None, job: Job, matrix: Matrix) -> Environment:
    library = backend and xla_library(environment, backend)
    # A plugin for another kind of machine comes with programs that cannot run here.
    if not backend or not library or "pjrt" not in environment.libraries:
        return environment
    flags = job_flags(Variables.of(job.environ), environment.flags)
    if backend.platform == "rocm":
        return environment.replace(compiler=rocm_tools(environment, backend, flags, job, matrix))
    return environment.replace(compiler=_CudaSearch(environment, backend, library, flags, job, matrix).run())


class _CudaSearch:
    def __init__(
        self,
        environment: Environment,
        backend: Backend,
        library: str,
        flags: SplitFlags,
        job: Job,
        matrix: Matrix,
    ) -> None:
        self._environment, self._library, self._flags = environment, library, flags
        self._environ, self._matrix, self._release = job.environ, matrix, backend.version
        self._owners = Owners(environment, matrix)
        self._nvcc = cuda_wheels(matrix, backend.major or 0).nvcc_directory.replace(
            "{major}", str(backend.major)
        )
        self._nvidia = package_directories(environment.search_path, "nvidia")
        self._by_flag = (flags.value("xla_gpu_cuda_data_dir") or "./cuda_sdk_lib", "XLA_FLAGS")
        self._preferred = next(self._chosen_by_jax(), self._by_flag)

    def run(self) -> Compiler:
        compiler = Compiler(libdevice=self._libdevice())
        if in_process := self._in_process():
            return compiler.replace(assembler=known(in_process, self._library))
        ptxas, passed_over = self._first_usable("ptxas")
        compiler = compiler.replace(ptxas=ptxas, passed_over=passed_over)
        if ptxas.value is None:
            return compiler.replace(assembler=self._without_ptxas(ptxas))
        wheels = (self._tool(f"{root}/{self._nvcc}/bin/ptxas", "wheel") for root in self._nvidia)
        hidden = next((w for w in wheels if w.package and not same_file(w.path, ptxas.value.path)), None)
        if self._flags.enabled(_PARALLEL):
            compiler = compiler.replace(nvlink=self._first_usable("nvlink")[0])
        return compiler.replace(assembler=known("ptxas", ptxas.note), hidden_ptxas=hidden)

    def _behaves(self, name: BehaviourName) -> bool:
        return behaviour(self._matrix, name, self._release) is not None

    def _in_process(self) -> Assembler | None:
        pjrt, linker = map(self._environment.libraries.get, ("pjrt", "nvjitlink"))
        compilers = pjrt.compilers if pjrt else None
        bounds = behaviour_values(self._matrix, "in-process-nvjitlink", self._release)
        if compilers is None:
            # Reading a whole plugin is slow, so an unknown build is asked only where its release has them.
            compilers = _compilers_in(self._library) if bounds else ()
        wanted = self._flags.enabled("xla_gpu_enable_libnvjitlink")
        copy = linker.copy if linker and not linker.gap else None
        is_sound = copy and (not copy.version or matches(copy.version, ",".join(bounds)))
        if "nvjitlink" in compilers and copy and (is_sound if wanted is None else wanted):
            return "nvjitlink"
        if (
            "nvptxcompiler" in compilers
            and self._flags.enabled("xla_gpu_enable_libnvptxcompiler") is not False
        ):
            return "nvptxcompiler"
        return None

    def _without_ptxas(self, ptxas: Fact[Tool]) -> Fact[Assembler]:
        asked = self._flags.enabled(_DRIVER_FALLBACK) and self._behaves("driver-compiles-by-flag")
        if ptxas.absent and (asked or self._behaves("driver-compiles")):
            return known("driver", "XLA's fallback")
        return absent(ptxas.note) if ptxas.absent else unknown(ptxas.note)

    def _chosen_by_jax(self) -> Iterator[Place]:
        """JAX overwrites --xla_gpu_cuda_data_dir with the first of these."""
        jaxlib = self._environment.packages.get("jaxlib")
        for step in behaviour_values(self._matrix, "preferred-folder", self._environment.version_of("jax")):
            if step.startswith("$"):
                if step[1:] in self._environ:
                    yield self._environ[step[1:]], step[1:]
            elif step.startswith("nvidia."):
                if directories := package_directories(self._nvidia, step.removeprefix("nvidia.")):
                    usable = (f for f in directories if _has(f, "__init__.py") or _has(f, "bin/ptxas"))
                    yield next(usable, "None"), "wheel"  # JAX does pass str(None)
            elif jaxlib and os.path.isdir(f"{jaxlib.location}/{step}"):
                yield f"{jaxlib.location}/{step}", "wheel"

    def _toolkits(self) -> Iterator[Place]:
        for step in behaviour_values(self._matrix, "toolkit-folders", self._release):
            if not step.startswith("$"):
                directory = step.replace("{plugin}", os.path.dirname(self._library))
                yield directory.replace("{nvcc}", self._nvcc), "default folder"
            elif directory := self._environ.get(step[1:], ""):
                yield directory, step[1:]

    def _candidates(self, program: str) -> Iterator[tuple[str, str, str]]:
        directory, via = self._by_flag if self._behaves("ptxas-ignores-preferred") else self._preferred
        first = [(os.path.join(directory, "bin", program), via, "")]
        entries = filter(None, self._environ.get("PATH", "").split(":"))
        on_path = [(f"{entry}/{program}", "PATH", entry) for entry in entries]
        yield from (*on_path, *first) if self._behaves("path-first") else (*first, *on_path)
        yield from ((f"{root}/bin/{program}", via, "") for root, via in self._toolkits())

    def _first_usable(self, program: str) -> tuple[Fact[Tool], tuple[Tool, ...]]:
        refused = behaviour_values(self._matrix, "refused-ptxas", self._release)
        passed_over: list[Tool] = []
        for path, via, entry in self._candidates(program):
            if not os.path.exists(path) or any(same_file(path, tool.path) for tool in passed_over):
                continue
            if len(passed_over) == _MAX_TRIED:
                return unknown(f"more than {_MAX_TRIED} copies of {program} are unusable"), tuple(passed_over)
            tool = examine(self._tool(tidy(path), via, entry), self._environ, assembler=program == "ptxas")
            is_mute = tool.fault and not tool.version
            if not refused or not (is_mute or any(matches(tool.version or "", bound) for bound in refused)):
                return known(tool, tool.path or ""), tuple(passed_over)
            passed_over.append(tool)
        return absent("JAX's preferred directory, PATH and XLA's toolkit directories"), tuple(passed_over)

    def _tool(self, path: str, via: str, entry: str = "") -> Tool:
        package = self._owners.owner(path, self._owners.wheels("cuda-nvcc"))
        if package is None:
            return Tool(path, via, entry)
        build = self._owners.build(path, package.name)
        return Tool(path, via, entry, package.version, package.name, build.accepts if build else None)

    def _libdevice(self) -> Fact[Tool]:
        """XLA settles on the first directory that exists, whether or not the file is in it."""
        places = (
            (f"{root or '.'}/nvvm/libdevice", via) for root, via in (self._preferred, *self._toolkits())
        )
        directory, via = next(
            (place for place in places if os.path.isdir(place[0])), (".", "working directory")
        )
        if file_size(f"{directory}/libdevice.10.bc"):  # a full disk leaves an empty one
            return known(Tool(tidy(f"{directory}/libdevice.10.bc"), via), directory)
        if directory != ".":
            return absent(f"{tidy(directory)}, the first such directory that XLA meets")
        return absent("nvvm/libdevice of JAX's preferred directory and of XLA's toolkit directories")


def _has(directory: str, name: str) -> bool:
    return os.path.exists(f"{directory}/{name}")


def _compilers_in(library: str) -> tuple[str, ...]:
    try:
        with Elf.open(library) as elf:
            if elf.find(".rodata", b"nvJitLinkAddData"):
                return ("nvjitlink",)
            return ("nvptxcompiler",) if elf.find(".rodata", b"nvPTXCompilerCreate") else ()
    except UnknownBinary:
        return ()


def rocm_tools(
    environment: Environment, backend: Backend, flags: SplitFlags, job: Job, matrix: Matrix
) -> Compiler:
    """Most later plugins have the linker and the bitcode built in."""
    default = behaviour_values(matrix, "rocm-root", backend.version)
    unlinked = behaviour_values(matrix, "own-lld-unused", environment.version_of("jaxlib"))
    needs_lld = default or any(matches(backend.version, bound) for bound in unlinked)
    if not needs_lld or package_directories(environment.search_path, "rocm"):
        return Compiler()
    environ = job.environ
    if "ROCM_PATH" in environ:
        root, via = environ["ROCM_PATH"], "ROCM_PATH"
    elif "+" not in backend.version and not backend.monolithic:
        root, via = default[0] if default else "", "default folder"
    else:
        return Compiler()  # someone else's build has a directory of its own built in
    lld = (
        _file(f"{root}/llvm/bin/ld.lld", via)
        if root
        else absent("ROCM_PATH, so XLA does not know where to look")
    )
    if "LLVM_PATH" in environ:
        named = _file(f"{environ['LLVM_PATH']}/bin/ld.lld", "LLVM_PATH")
        if named.known or not behaviour(matrix, "lld-beyond-llvm-path", backend.version):
            lld = named
    if not behaviour(matrix, "rocm-outside-bitcode", backend.version):
        return Compiler(lld=lld)
    bitcode = (f"{root}/amdgcn/bitcode", via)
    if os.path.isdir(by_flag := flags.value("xla_gpu_cuda_data_dir") or ""):
        bitcode = (by_flag, "XLA_FLAGS")
    elif "HIP_DEVICE_LIB_PATH" in environ:
        bitcode = (environ["HIP_DEVICE_LIB_PATH"], "HIP_DEVICE_LIB_PATH")
    return Compiler(lld=lld, bitcode=_file(f"{bitcode[0]}/ocml.bc", bitcode[1]))


def _file(path: str, via: str) -> Fact[Tool]:
    return known(Tool(path, via), path) if os.path.exists(path) else absent(f"{path} (by {via})")
