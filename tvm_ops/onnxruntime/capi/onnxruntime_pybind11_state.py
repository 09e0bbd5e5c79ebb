"""onnxruntime's exceptions, under its names. Each is a `tvm_ops.Error`."""

from tvm_ops.errors import Error


class Fail(Error):
    """The model cannot be compiled, or its run has failed."""


class InvalidArgument(Error, ValueError):
    """A feed, an output's name or an option is wrong."""


class NoSuchFile(Error):
    """There is no model at the path."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


# Nothing here raises these, but applications name them in `except` clauses.
EngineError = EPFail = InvalidGraph = ModelLoaded = NoModel = NotImplemented = RuntimeException = Fail
