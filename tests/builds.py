"""With a torch that is built for a device, a CPU job's windows use the legacy profiler."""

import pytest

from envprof.capture.compat import machine

CPU_BUILD = not machine.may_have_device()
needs_kineto = pytest.mark.skipif(not CPU_BUILD, reason="this torch records CPU jobs without Kineto")
