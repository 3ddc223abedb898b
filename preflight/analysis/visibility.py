"""The GPUs that a job would see: the visibility variables, composed as CUDA and as ROCr and HIP do."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.model.record import Record
from preflight.model.snapshot.node import Gpu, MigSlice, Node, Vendor
from preflight.model.snapshot.variables import Variables
from preflight.versions import numbers

# What people, and older Slurm, write to mean "no GPU".
_NO_GPU = ("", "-1", "none", "nodevfiles", '""', "''")


class Visibility(Record):
    gpus: tuple[Gpu, ...] = ()
    allocated: tuple[Gpu, ...] = ()  # before any mask
    certain: bool = True  # False: the mask picks some GPUs, and it is not known which
    variable: str | None = None  # the mask that holds `bad_entry`
    bad_entry: str | None = None  # the entry at which the runtime stopped reading
    doubled: str | None = None  # HIP's mask, where it repeats ROCr's and so may be applied twice
    offered: tuple[Gpu, ...] = ()  # by the runtime, before JAX's own option picks among them
    picked: tuple[int, ...] = ()  # that option, which only the import hook can see


def _hip_variable(variables: Variables) -> str:
    return "CUDA_VISIBLE_DEVICES" if variables.get("HIP_VISIBLE_DEVICES") is None else "HIP_VISIBLE_DEVICES"


def emptied_by(variables: Variables, vendor: Vendor | None) -> str | None:
    """The variable that hides every GPU on purpose."""
    names = (
        ("ROCR_VISIBLE_DEVICES", _hip_variable(variables)) if vendor == "amd" else ("CUDA_VISIBLE_DEVICES",)
    )
    values = {name: variables.get(name) for name in names}
    return next(
        (n for n, value in values.items() if value is not None and value.strip().lower() in _NO_GPU), None
    )


def compose(node: Node, vendor: Vendor | None, variables: Variables) -> Visibility:
    masked = _masked(node, vendor, variables)
    option = variables.get("jax_rocm_visible_devices" if vendor == "amd" else "jax_cuda_visible_devices")
    picked = tuple(index for entry in (option or "").split(",") for index in numbers(entry)[:1])
    gpus = tuple(gpu for index, gpu in enumerate(masked.gpus) if index in picked)
    return masked.replace(gpus=gpus or masked.gpus, offered=masked.gpus, picked=picked)


def _masked(node: Node, vendor: Vendor | None, variables: Variables) -> Visibility:
    # A job may get only its own GPUs' render nodes. A host that has none at all has a fault, and still these GPUs.
    is_shared_out = node.host.container.known or any(gpu.access != "missing" for gpu in node.gpus_of("amd"))
    unreachable = ("withheld", "missing") if vendor == "amd" and is_shared_out else ("withheld",)
    allocated = tuple(gpu for gpu in node.gpus_of(vendor) if gpu.access not in unreachable) if vendor else ()
    if emptied_by(variables, vendor):
        return Visibility(allocated=allocated)
    if vendor == "amd":
        allocated = tuple(_with_override(gpu, variables) for gpu in allocated)
    everything = Visibility(allocated, allocated)
    if not allocated or not node.gpus_counted:
        return everything
    return _amd(everything, variables) if vendor == "amd" else _cuda(everything, variables)


def _cuda(everything: Visibility, variables: Variables) -> Visibility:
    mask, gpus = variables.get("CUDA_VISIBLE_DEVICES"), everything.allocated
    if mask is None:
        return everything
    entries = [entry.strip() for entry in mask.split(",")]
    kind = entries[0][:4] if entries[0].startswith(("GPU-", "MIG-")) else ""
    chosen: list[Gpu] = []
    bad = None
    for entry in entries:
        gpu = _cuda_entry(entry, kind, gpus)
        if gpu is None and _may_name_a_gpu(entry, kind, gpus):
            return everything.replace(certain=len(gpus) == 1)
        if gpu is None or any(gpu.index == other.index and kind != "MIG-" for other in chosen):
            bad, chosen = entry or None, chosen if gpu is None else []  # a repeat leaves no GPU at all
            break
        chosen.append(gpu)
    # Unless told to follow the bus, CUDA numbers the fastest GPU first, by a measure of its own.
    ordered = variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.name for g in gpus if g.name}) < 2
    certain = bool(kind) or ordered or len(chosen) in (0, len(gpus))
    return Visibility(tuple(chosen), gpus, certain, "CUDA_VISIBLE_DEVICES", bad)


def _cuda_entry(entry: str, kind: str, gpus: Sequence[Gpu]) -> Gpu | None:
    if not kind:
        index = numbers(entry.removeprefix("+"))[:1]  # CUDA ignores what follows the digits
        return gpus[index[0]] if index and index[0] < len(gpus) else None
    if not entry.startswith(kind):
        return None
    if kind == "GPU-":
        return _by_uuid(entry, gpus)
    slices = [
        (gpu, piece) for gpu in gpus for piece in gpu.mig_slices or () if _names_slice(entry, gpu, piece)
    ]
    return slices[0][0].replace(mig_slices=(slices[0][1],)) if len(slices) == 1 else None


def _names_slice(entry: str, gpu: Gpu, piece: MigSlice) -> bool:
    before_r470 = f"MIG-{gpu.uuid}/{piece.gpu_instance}/{piece.compute_instance}"
    return entry == before_r470 or (piece.uuid or "").startswith(entry)


def _may_name_a_gpu(entry: str, kind: str, gpus: Sequence[Gpu]) -> bool:
    """An entry that matches nothing known may still match what could not be read."""
    if kind == "GPU-":
        return entry.startswith(kind) and any(gpu.uuid is None for gpu in gpus)
    if kind == "MIG-":
        unlisted = any(gpu.mig_slices is None and gpu.mig_enabled is not False for gpu in gpus)
        return unlisted or any(piece.uuid is None for gpu in gpus for piece in gpu.mig_slices or ())
    index = numbers(entry)[:1]
    return bool(index) and index[0] < sum(len(gpu.mig_slices or ()) or 1 for gpu in gpus)


def _by_uuid(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    found = [gpu for gpu in gpus if gpu.uuid and gpu.uuid.lower().startswith(entry.lower())]
    return found[0] if len(found) == 1 else None


def _amd(everything: Visibility, variables: Variables) -> Visibility:
    hip_name = _hip_variable(variables)
    rocr, hip = variables.get("ROCR_VISIBLE_DEVICES"), variables.get(hip_name)
    first = everything
    if rocr is not None:
        entries = [entry.strip() for entry in rocr.split(",")]
        first = _amd_filter(everything, "ROCR_VISIBLE_DEVICES", entries, stop_at_repeat=True)
    if hip is None or not first.gpus:
        return first
    second = _amd_filter(first, hip_name, hip.split(","), stop_at_repeat=False)
    if hip == rocr and len(second.gpus) < len(first.gpus):
        return first.replace(doubled=hip_name)
    return second


def _amd_filter(
    before: Visibility, variable: str, entries: Sequence[str], *, stop_at_repeat: bool
) -> Visibility:
    chosen: list[Gpu] = []
    for entry in filter(None, entries):
        if entry.upper().startswith("GPU-"):
            gpu = _by_uuid(entry, before.gpus)
            uuids = [other.uuid for other in before.gpus]
            if gpu is None and (None in uuids or len(set(uuids)) < len(uuids)):  # partitions share one
                return before.replace(certain=False)
        else:
            valid = entry.isascii() and entry.isdigit() and numbers(entry)[0] < len(before.gpus)
            gpu = before.gpus[numbers(entry)[0]] if valid else None
        if gpu is None or (gpu in chosen and stop_at_repeat):
            return before.replace(gpus=tuple(chosen), variable=variable, bad_entry=entry)
        if gpu not in chosen:
            chosen.append(gpu)
    return before.replace(gpus=tuple(chosen))


def override_target(value: str) -> str | None:
    """`9.0.10` as gfx90a; None for a value that ROCr rejects."""
    parts = [part.lstrip() for part in value.split(".")]
    if len(parts) != 3 or not all(part.isascii() and part.isdigit() and len(part) < 9 for part in parts):
        return None
    major, minor, step = map(int, parts)
    return f"gfx{major}{minor:x}{step:x}" if major < 64 and max(minor, step) < 256 else None


def override_variable(gpu: Gpu, variables: Variables) -> str | None:
    """The variable that replaces this GPU's target."""
    names = (f"HSA_OVERRIDE_GFX_VERSION_{gpu.kfd_node}", "HSA_OVERRIDE_GFX_VERSION")
    return next((name for name in names if variables.get(name) is not None), None)


def _with_override(gpu: Gpu, variables: Variables) -> Gpu:
    name = override_variable(gpu, variables)
    target = override_target(variables.get(name) or "") if name else None
    return gpu.replace(arch=target) if target else gpu
