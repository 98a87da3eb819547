"""`retrieval-export`."""

from polyrec_launch.shadowing import exit_if_shadowed

exit_if_shadowed("retrieval", "training", "export", "triton_repo")

from export.to_onnx import app, main

__all__ = ["app", "main"]
