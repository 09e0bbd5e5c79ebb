"""onnxruntime's options. Most steer its optimizer and its allocator, and have nothing to steer in compiled code."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from tvm_ops.onnxruntime.binding import OrtValue
from tvm_ops.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from tvm_ops.runtime.model import Array
from tvm_ops.session.interface import Declared, Interface
from tvm_ops.session.variant import Fixed, Variant


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes_by_name: dict[object, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = int(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> None:
        raise Fail(f"{path} is built for onnxruntime; register its operators with tvm_ops.operator or c_operator")

    def has_providers(self) -> bool:
        return False

    def overridden_shape(self, port: Declared) -> list[int | str | None] | None:
        if port.shape is None:
            return None
        return [
            size
            if isinstance(size, int)
            else self._sizes_by_name.get(size, self._sizes_by_denotation.get(denotation.lower(), size))
            for size, denotation in zip(port.shape, port.denotations)
        ]

    def variant(self, interface: Interface) -> Variant:
        """What these options fix in a model."""
        shapes = [
            (port.name, tuple(size if isinstance(size, int) else None for size in shape))
            for port in interface.inputs
            if (shape := self.overridden_shape(port)) and shape != port.shape
        ]
        values = (Fixed.of(name, self._initializers[name]) for name in sorted(self._initializers))
        return Variant((), tuple(shapes), tuple(values))


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False  # Stops a call from starting. One that has started runs to its end.

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)


class _NoSuchEntry(Fail, RuntimeError):
    pass


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _NoSuchEntry(f"the options have no entry {key!r}")
    return entries[key]
