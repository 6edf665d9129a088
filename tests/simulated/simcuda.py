"""A simulated CUDA device: tensors that report cuda:N, with their data on the CPU.

It is a pytest plug-in (`-p tests.simulated.simcuda`), and lasts for the process.
It checks placement, not cuBLAS, cuSPARSE or cuSOLVER numerics, memory or speed.
"""

import collections
import os
import sys
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU = torch.device("cpu")
BACKEND = "simulated"  # what C++ sees: autograd would ask the driver about a real cuda:N
GPUS = int(os.getenv("SIM_GPUS", "1"))
MEMORY = int(float(os.getenv("SIM_GB", "16")) * 2**30)
_Generator, _csr, _as_tensor, _tensor = (
    torch.Generator, torch.sparse_csr_tensor, torch.as_tensor, torch.tensor,
)  # fmt: skip

OPS = collections.Counter()  # (operator, dispatch key) -> calls
SYNCS = collections.Counter()  # (kind, calling line) -> calls
INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
WAITING = {
    aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim,
    aten._linalg_eigh, aten._linalg_svd, aten._linalg_check_errors, aten.equal,
}  # fmt: skip
KEYS = {torch.strided: "CUDA", torch.sparse_csr: "SparseCsrCUDA", torch.sparse_coo: "SparseCUDA"}
_generators = {}  # a CPU generator's address -> the device that it stands for


def _indexed(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type in ("cuda", BACKEND) else device


def _note(kind):
    frame = sys._getframe()
    while frame and "/lfr/" not in frame.f_code.co_filename:
        frame = frame.f_back
    name = frame and frame.f_code.co_filename.rpartition("/lfr/")[2]
    SYNCS[kind, f"{name}:{frame.f_lineno}" if frame else "?"] += 1


class Sim(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device):
        strided = host.layout == torch.strided
        where = (
            {"strides": host.stride(), "storage_offset": host.storage_offset()} if strided else {}
        )
        inner = torch.device(BACKEND, device.index)
        self = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=inner, **where)
        self.host = host
        return self

    is_cuda = True

    @property
    def device(self):
        return _indexed(super().device)

    def to(self, *args, **kwargs):
        def inner(item):  # so that a move to its own device is no copy
            named = isinstance(item, str | torch.device) and _indexed(item).type == "cuda"
            return torch.device(BACKEND, _indexed(item).index) if named else item

        return super().to(*map(inner, args), **{key: inner(item) for key, item in kwargs.items()})

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def __repr__(self):
        return f"Sim({self.host!r}, {self.device})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"can't convert {self.device} device type tensor to numpy.")

    def __reduce_ex__(self, protocol):  # as after torch.load(map_location="cpu")
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def values(self):
        return Sim(self.host.values(), self.device)


def _check(func, args, kwargs, device):
    """Raise where CUDA would."""
    packet = func.overloadpacket
    if packet is aten.copy_:
        return
    checked = (args, kwargs)
    if packet in INDEXING:  # CPU indices may index a CUDA tensor, and not the other way round
        if not isinstance(args[0], Sim):
            raise RuntimeError("indices should be either on cpu or on the same device")
        for index in args[1]:
            if index is not None and (not isinstance(index, Sim) or index.dtype == torch.bool):
                _note("mask" if isinstance(index, Sim) else "upload")
        checked = (args[0], args[2:], [i for i in args[1] if isinstance(i, Sim)])
    scalars_pass = torch.Tag.pointwise in func.tags or packet in INDEXING | {aten.fill_}
    for item in tree_leaves(checked):
        if isinstance(item, torch.Tensor) and item.device != device:
            if item.is_cpu and item.ndim == 0 and scalars_pass:
                continue
            raise RuntimeError(
                f"{func}: Expected all tensors to be on the same device, but found at least two "
                f"devices, {device} and {item.device}!"
            )
    if packet is aten._fused_adam_:  # ATen/native/ForeachUtils.h; the CPU kernel does not check
        for group in zip(*args[:4], strict=True):
            forms = {
                (t.dtype, t.shape, *(s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1))
                for t in (g.host for g in group)
            }
            if len(forms) > 1:
                raise RuntimeError("params, grads, ... must have same dtype, device, and layout")
    if packet in (aten.mm, aten.bmm, aten.addmm) and not args[1].is_floating_point():
        raise RuntimeError(f"{func} is not implemented for {args[1].dtype} on CUDA")


def _run(func, args, kwargs):
    sims = [item for item in tree_leaves((args, kwargs)) if isinstance(item, Sim)]
    source = sims[0].device if sims else CPU
    target = _indexed(kwargs["device"]) if kwargs.get("device") is not None else source
    generator = kwargs.get("generator")
    if generator is not None and _generators.get(generator._cdata, CPU).type != target.type:
        raise RuntimeError(f"Expected a '{target.type}' device type for generator")
    if not sims and target.type != "cuda":
        return func(*args, **kwargs)
    if target.type == "cuda" and target.index >= GPUS:
        raise RuntimeError("CUDA error: invalid device ordinal")
    if sims:
        _check(func, args, kwargs, source)
    key = max((KEYS[sim.host.layout] for sim in sims), key=len, default="CUDA")
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    if (func, key) not in OPS and not has_kernel(func.name(), key):
        raise NotImplementedError(f"Could not run {func} with the '{key}' backend")
    OPS[func, key] += 1
    packet = func.overloadpacket
    if packet in WAITING:
        _note(packet.__name__)
    elif packet is aten._to_copy and source.type != target.type:
        _note("download" if sims else "upload")
    elif packet is aten.copy_ and args[0].device.type != args[1].device.type:
        _note("download" if args[0].is_cpu else "upload")

    host_args, host_kwargs = tree_map(lambda x: x.host if isinstance(x, Sim) else x, (args, kwargs))
    if kwargs.get("device") is not None:
        host_kwargs["device"] = CPU
    if func is aten.addmm.default and args[0].dtype == torch.float16:  # as tensor cores add up
        out = func(*(part.float() for part in host_args), **host_kwargs).half()
    else:
        out = func(*host_args, **host_kwargs)
    if packet is aten.copy_:
        return args[0]
    if target.type != "cuda":
        return out
    if packet in (aten.empty, aten.new_empty, aten.empty_like) and out.is_floating_point():
        out.fill_(float("nan"))  # the caching allocator hands out used memory
    if func._schema.is_mutable:
        originals = {id(sim.host): sim for sim in sims}
        for sim in sims:  # out= may resize, and t_() or squeeze_() restride
            if sim.host.layout == torch.strided and sim.shape != sim.host.shape:
                with torch._C._DisableTorchDispatch():
                    torch.Tensor.data.__set__(sim, Sim(sim.host, sim.device))
        return tree_map(lambda x: originals.get(id(x), x), out)
    return tree_map(lambda x: Sim(x, target) if isinstance(x, torch.Tensor) else x, out)


class _Factories(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):  # or the first call imports Dynamo, which takes seconds
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _GeneratorType(type):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)

    def __call__(cls, device="cpu"):
        generator = _Generator()
        _generators[generator._cdata] = torch.device(device)
        return generator


def _sparse_csr_tensor(starts, indices, values, size, **options):
    parts = starts, indices, values
    if not any(isinstance(part, Sim) for part in parts):
        return _csr(*parts, size, **options)
    if len({part.device for part in parts}) > 1:
        raise RuntimeError("Values and compressed tensor instance need to be on the same device.")
    options["check_invariants"] = True  # cuSPARSE relies on them, and MKL does not
    return Sim(_csr(*(part.host for part in parts), size, **options), values.device)


def _via_cpu(make):
    def made(data, *args, device=None, **options):
        result = make(data, *args, **options)
        return result if device is None else result.to(device)

    return made


def install():
    cuda = torch.cuda
    torch._C._ensureCUDADeviceGuardSet()  # as FakeTensorMode does on a machine without a GPU
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(BACKEND)
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)  # the engine has no queue for this device
    # `p.data = ...` cannot change a tensor's class.
    torch.__future__.set_swap_module_params_on_conversion(True)
    cuda._lazy_init = lambda: None
    cuda.is_available, cuda.device_count, cuda.current_device = (
        lambda: True,
        lambda: GPUS,
        lambda: 0,
    )
    for name in ("synchronize", "empty_cache", "set_device"):
        setattr(cuda, name, lambda device=None: None)
    cuda.get_device_name = lambda device=None: "Simulated GPU"
    cuda.get_device_properties = lambda device=None: SimpleNamespace(total_memory=MEMORY)
    cuda.mem_get_info = lambda device=None: (MEMORY // 2, MEMORY)
    cuda.memory_reserved = cuda.memory_allocated = lambda device=None: 0
    cuda.get_rng_state = lambda device=None: torch.get_rng_state()
    cuda.set_rng_state = lambda state, device=None: None
    accelerator = getattr(torch, BACKEND)  # which `fork_rng` asks
    accelerator.get_rng_state, accelerator.set_rng_state = cuda.get_rng_state, cuda.set_rng_state
    cuda.is_current_stream_capturing = lambda: False
    torch.Generator = _GeneratorType("Generator", (), {})
    torch.sparse_csr_tensor = _sparse_csr_tensor
    torch.as_tensor, torch.tensor = _via_cpu(_as_tensor), _via_cpu(_tensor)
    _Factories().__enter__()


def pytest_configure(config):
    install()
    from lfr.experiment import speed  # noqa: PLC0415  It must see the patched torch.

    speed.LAYERS, speed.MATRICES = (200, 800), (100, 300)  # a real GPU's would take many minutes
