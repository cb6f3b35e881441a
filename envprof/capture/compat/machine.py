"""What torch knows of the devices and the job, asked in ways that start no driver."""

from __future__ import annotations

import glob
import importlib.util
import sys

import torch

from envprof.capture.compat import names
from envprof.originals import os


def detect_device(requested: str) -> str:
    """The device to profile: `requested` if it is present, the first one present for "auto", else "cpu"."""
    checks = {"cuda": _has_cuda, "xpu": _has_xpu, "npu": _has_npu}
    return next((name for name, has in checks.items() if requested in ("auto", name) and has()), "cpu")


def may_have_device() -> bool:
    """Whether this torch can drive an accelerator. Only a driver that has started knows if one is there."""
    built_for = (torch.version.cuda, torch.version.hip, getattr(torch.version, "xpu", None))
    plugin = names.find("_C._get_privateuse1_backend_name")
    return any(built_for) or _has_torch_npu() or (plugin is not None and plugin() != "privateuseone")


def _has_cuda() -> bool:
    # torch.cuda.is_available() starts the driver, which freezes CUDA_VISIBLE_DEVICES and breaks fork.
    if torch.version.hip:
        return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")
    if not torch.version.cuda:
        return False
    drivers = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvhost-ctrl", "/dev/nvmap")
    present = sys.platform == "win32" or any(map(os.path.exists, drivers))
    return present and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _has_xpu() -> bool:
    built = getattr(torch.version, "xpu", None)
    return bool(built) and (sys.platform == "win32" or bool(glob.glob("/dev/dri/renderD*")))


def _has_npu() -> bool:
    return _has_torch_npu() and bool(glob.glob("/dev/davinci[0-9]*"))


def _has_torch_npu() -> bool:
    return "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu") is not None


def device_ready(device: str) -> bool:
    """Whether the job itself has initialised `device`."""
    is_initialized = names.find(f"{device}.is_initialized") if device != "cpu" else None
    return bool(is_initialized and is_initialized())


def capturing_graph(device: str) -> bool:
    capturing = names.find(f"{device}.is_current_stream_capturing") if device_ready(device) else None
    return bool(capturing and capturing())
