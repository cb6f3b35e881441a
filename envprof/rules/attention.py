"""What fusing attention would gain, for the two rules that advise it."""

from __future__ import annotations

from collections.abc import Sequence

from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change, Gain, Work

_FUSED_EFFICIENCY = 0.4  # of a device's peak
_KEPT_WITHOUT_ROOF = 0.3
# On a CPU. The products work on blocks that fit the cache, and the softmax still has to be computed.
_KEPT_OF_PRODUCTS, _KEPT_BESIDE_PRODUCTS = 0.75, 0.2


def gain_of_fusing(work: Work, calls: Sequence[Call]) -> Gain:
    """What remains is the products' arithmetic."""
    every = work.with_backward(calls)
    products, cost_ns = work.matrix_calls_in(every), work.cost_ns(every)
    if not work.on_device:
        products_ns = work.cost_ns(products)
        kept_ns = _KEPT_OF_PRODUCTS * products_ns + _KEPT_BESIDE_PRODUCTS * (cost_ns - products_ns)
    elif products and work.roof and (peak := work.roof.peak(products[0].inputs.dtype)):
        flops = sum(call.count.flops for call in products if call.count)
        kept_ns = 1e9 * flops / peak / _FUSED_EFFICIENCY / work.steps
    else:
        kept_ns = _KEPT_WITHOUT_ROOF * cost_ns
    return work.gain(Change(every, max(1 - kept_ns / max(cost_ns, 1), 0), host_part=0.6))
