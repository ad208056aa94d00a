"""Tell which tensors are tied to, or are views inside, other tensors."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate

from inert.frameworks.base import Region

_Span = tuple[int, int, str]  # start, minus the end, and name: the widest sorts first


def overlapping(regions: Mapping[str, Region]) -> dict[str, Region]:
    """Keep the regions whose span of bytes meets another's, which in most models are few."""
    names: set[str] = set()
    device, reach, longest = None, 0, ""
    for name in sorted(regions, key=lambda name: (regions[name].device, regions[name].start)):
        region = regions[name]
        if region.device == device and region.start < reach:
            names.update((name, longest))
        if region.device != device or region.end > reach:
            device, reach, longest = region.device, region.end, name
    return {name: region for name, region in regions.items() if name in names} if names else {}


def partly_overlapping(regions: Mapping[str, Region]) -> list[str]:
    """Name the views that meet a different one. Of several names for one, the last counts."""
    distinct = {region: name for name, region in regions.items()}
    return sorted(overlapping({name: region for region, name in distinct.items()}))


def holders(regions: Mapping[str, Region], among: Mapping[str, Region]) -> dict[str, str]:
    """For each of `regions` that has one, name the tensor `among` others that holds all of it.

    A tensor that is in both may be its own holder. Of equal holders, the first name wins.
    """
    same: dict[Region, str] = {}
    dense: defaultdict[str, list[_Span]] = defaultdict(list)
    for name in sorted(among):
        region = among[name]
        same.setdefault(region, name)
        if region.dense:
            dense[region.device].append((region.start, -region.end, name))
    starts = {}
    widest: dict[str, list[_Span]] = {}  # the span that ends last, so far
    for device, spans in dense.items():
        spans.sort()
        starts[device] = [start for start, _, _ in spans]
        widest[device] = list(accumulate(spans, _wider))
    found = {}
    for name, region in regions.items():
        if region.start == region.end:
            continue
        before = bisect_right(starts.get(region.device, ()), region.start)
        if before and -widest[region.device][before - 1][1] >= region.end:
            found[name] = widest[region.device][before - 1][2]
        elif region in same:
            found[name] = same[region]
    return found


def _wider(earlier: _Span, later: _Span) -> _Span:
    return later if later[1] < earlier[1] else earlier
