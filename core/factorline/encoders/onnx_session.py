"""Run a network that was written in torch and exported to ONNX."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from factorline.cpus import get_cpu_count
from factorline.errors import InputError

_CPU_PROVIDER = "CPUExecutionProvider"
_CUDA_PROVIDER = "CUDAExecutionProvider"


def create_session(network: Path | bytes, device: str = "cpu", thread_count: int = 0) -> Any:
    """Create an ONNX Runtime session. Its `run` releases the GIL, and several threads may call it concurrently.

    Args:
        network: An ONNX file or its content.
        device: `cuda` requires a GPU. Any other value selects the CPU.
        thread_count: The threads that one `run` uses. 0 stands for the number of available CPUs.
    """
    import onnxruntime

    if device == "cuda" and _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise InputError("The device is cuda, but ONNX Runtime has no GPU. Swap onnxruntime for onnxruntime-gpu.")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = thread_count or get_cpu_count()
    # Spinning threads would occupy the core that the event loop or a training needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if device != "cuda":
        return onnxruntime.InferenceSession(network, options, [_CPU_PROVIDER])
    with redirect_stdout(sys.stderr):  # ONNX Runtime prints load failures, and `predict` writes results to stdout.
        onnxruntime.preload_dlls()  # CUDA and cuDNN from pip's nvidia packages are not on the loader's path.
        cuda_session = onnxruntime.InferenceSession(network, options, [_CUDA_PROVIDER, _CPU_PROVIDER])
    if _CUDA_PROVIDER not in cuda_session.get_providers():
        raise InputError(
            f"The device is cuda, but ONNX Runtime could not initialise {_CUDA_PROVIDER}; its log on standard error "
            "has the cause. Check the NVIDIA driver, and install the CUDA libraries: "
            "pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    cuda_session.disable_fallback()  # Otherwise one failed `run` moves the session to the CPU permanently.
    return cuda_session
