"""onnxruntime's `InferenceSession`."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tvm_ops.errors import Error, NotAModel, compiler_installed, require_linux
from tvm_ops.files import replacing
from tvm_ops.onnxruntime import element_types
from tvm_ops.onnxruntime.binding import IOBinding, OrtValue
from tvm_ops.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile
from tvm_ops.onnxruntime.feeds import as_arrays, stretches_a_namesake
from tvm_ops.onnxruntime.options import RunOptions, SessionOptions
from tvm_ops.runtime.model import MOST_THREADS, Array, Model, Port
from tvm_ops.session.artifacts import Artifacts
from tvm_ops.session.interface import Declared
from tvm_ops.session.source import Source
from tvm_ops.session.variant import TuningLog

PROVIDER = "CPUExecutionProvider"

_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_TUNING_LOG = "tvm_ops.tuning_log"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str | None
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model, compiled into the user's cache or loaded from it. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,  # onnxruntime's other keywords switch off its optimizers and its fallbacks.
    ) -> None:
        require_linux()
        self._options = options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise InvalidArgument(f"sess_options is {type(options)}, and must be tvm_ops.onnxruntime.SessionOptions")
        self.set_providers(providers, provider_options)
        if options.enable_profiling:
            warnings.warn("a session writes no profile", stacklevel=2)
        # Applications read these of onnxruntime's, private as they are.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        if self._model_path is not None and not os.path.lexists(self._model_path):
            raise NoSuchFile(f"cannot read {self._model_path}: there is no such file")
        threads = min(options.intra_op_num_threads, MOST_THREADS) if options.intra_op_num_threads > 0 else None
        with _failing(), compiler_installed():
            source = Source(path_or_bytes, options.entries.get(_EXTERNAL_DATA_FOLDER))
            log = TuningLog.of(options.entries.get(_TUNING_LOG))
            self._artifacts = Artifacts(source, replace(options.variant(source.interface), tuning_log=log), threads)
            if options.optimized_model_filepath:
                _save(source, Path(options.optimized_model_filepath))
        inputs = [replace(port, shape=options.overridden_shape(port)) for port in source.interface.inputs]
        self._interface = replace(source.interface, inputs=inputs)
        self._output_names = [port.name for port in source.interface.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The named outputs, or all of them."""
        results = self._results(input_feed, run_options)
        try:
            return [results[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InvalidArgument(f"the model has no output {error}; its outputs are {self._output_names}") from None

    def _results(self, feeds: Mapping[str, Any], run_options: RunOptions | None) -> dict[str, Array]:
        if run_options is not None and run_options.terminate:
            raise Fail("the run options' terminate flag is set")
        plain, failure = self._artifacts.plain, None
        if plain is not None:
            # The artifact checks its feeds anyway, so the usual call pays for no second check.
            try:
                return plain(feeds)
            except Error as error:
                failure = str(error)
        arrays = as_arrays(feeds, self._interface)
        with _failing():
            model = self._artifacts.choose(arrays)
            try:
                if model is plain and len(arrays) == len(feeds) and all(arrays[name] is feeds[name] for name in arrays):
                    raise Fail(failure)
                return _call(model, arrays)
            except Error:
                if not stretches_a_namesake(arrays, self._interface):
                    raise
            return _call(self._artifacts.choose(arrays, ignores_names=True), arrays)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue, self.run(output_names, feeds, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(outputs, user_data, error message)`."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding.deliver(self._results(iobinding.feeds, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [*map(_node_arg, self._interface.inputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [*map(_node_arg, self._interface.overridable)]

    def get_outputs(self) -> list[NodeArg]:
        outputs, plain = self._interface.outputs, self._artifacts.plain
        return [*map(_node_arg, outputs if plain is None else map(_with_inferred, outputs, plain.outputs))]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._interface.metadata))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Like onnxruntime, this warns of a provider that it does not have, and runs on the CPU."""
        if provider_options and len(provider_options) != len(providers or ()):
            raise InvalidArgument("provider_options must have one entry for each of providers")
        for provider in [providers] if isinstance(providers, str) else providers or ():
            match provider:
                case str(name) | (str(name), Mapping()):
                    if name != PROVIDER:
                        warnings.warn(f"the provider {name!r} is not available; using {PROVIDER!r}", stacklevel=3)
                case _:
                    raise InvalidArgument(f"the provider {provider!r} is neither a name nor a name with its options")

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The profile's path, which is empty as there is none."""
        return ""


def _call(model: Model, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return model({port.name: arrays[port.name] for port in model.inputs})


@contextmanager
def _failing() -> Iterator[None]:
    """Give an error the class that it has in onnxruntime."""
    try:
        yield
    except Fail:
        raise
    except Error as error:
        raise (InvalidProtobuf if isinstance(error, NotAModel) else Fail)(str(error)) from error.__cause__


def _save(source: Source, path: Path) -> None:
    """Applications load their "optimized" model next time. An exact copy finds this artifact in the cache."""
    if source.interface.external_files and path.absolute().parent != source.folder:
        raise Fail(f"optimized_model_filepath must be in {source.folder}, beside the model's external data")
    with replacing(path) as draft:
        draft.write_bytes(source.read())


def _node_arg(port: Declared) -> NodeArg:
    return NodeArg(port.name, port.dtype and element_types.spelling(port.dtype), list(port.shape or ()))


def _with_inferred(declared: Declared, compiled: Port) -> Declared:
    """The compiler's sizes where it knows them, and the file's names elsewhere."""
    has_rank = declared.shape is not None and len(declared.shape) == len(compiled.shape)
    named = [None if isinstance(size, str) and ".shape[" in size else size for size in compiled.shape]
    pairs = zip(named, declared.shape if has_rank and declared.shape else named)
    shape = [size if isinstance(size, int) or written is None else written for size, written in pairs]
    return replace(declared, dtype=str(compiled.dtype), shape=shape)
