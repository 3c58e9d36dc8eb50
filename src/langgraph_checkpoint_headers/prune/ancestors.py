"""Which ancestors the checkpoints that stay are rebuilt from. Pure: no I/O."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ..conventions import COUNTERS, FROM_STEP, JS_DELTA_MARK, SOURCE
from ..storage import headers
from ..storage.headers import Header


def replayed_channels(header: Header, known: set[str]) -> set[str]:
    """The channels that a checkpoint of a namespace with `DeltaChannel`s may replay."""
    fields, metadata = headers.decode_body(header.body)
    names = known - header.manifest.keys()
    # A step of a run counts every DeltaChannel that it has no value for. An update may not.
    names_all = COUNTERS in metadata or (
        metadata.get(SOURCE) == FROM_STEP and JS_DELTA_MARK not in metadata
    )
    return names if names_all else names.union(headers.unvalued_channels(fields, header.manifest))


def dropped_channels(namespace: Mapping[str, Header], header: Header, names: set[str]) -> set[str]:
    """Those of its channels without a value that were not cleared, but left out by a graph that
    lacked them. An earlier release stored them so, and LangGraph replays one that has a reducer."""
    versions, dropped, visited = headers.versions_of(header), set(), set()
    while names and header.id not in visited and (parent := namespace.get(header.parent_id or "")):
        visited.add(header.id)  # Parent ids can form a loop.
        header = parent
        valued = names & header.manifest.keys()
        dropped |= {name for name in valued if headers.keeps_value(header, name, versions[name])}
        names = names - valued
    return dropped


def walked(
    namespace: Mapping[str, Header], replayed: Mapping[str, set[str]]
) -> tuple[dict[str, set[str]], set[str]]:
    """For each ancestor, the channels that some walk in `replayed` asks it for. Also the ids at
    which walks broke off, because `namespace` lacks them."""
    asked: dict[str, set[str]] = defaultdict(set)
    lacking = set()
    for checkpoint_id, channels in replayed.items():
        header = namespace[checkpoint_id]
        while channels and header.parent_id:
            if header.parent_id not in namespace:
                lacking.add(header.parent_id)
                break
            header = namespace[header.parent_id]
            channels = channels - asked[header.id]  # The rest of their way is known.
            asked[header.id] |= channels
            channels = channels - header.manifest.keys()
    return asked, lacking


def needed(
    namespace: Mapping[str, Header],
    asked: Mapping[str, set[str]],
    written: Mapping[str, Collection[str]],
) -> dict[str, set[str]]:
    """Cut each walk short after the last ancestor that has a write or a seed for it."""
    children = defaultdict(list)
    for checkpoint_id in asked:
        children[namespace[checkpoint_id].parent_id].append(namespace[checkpoint_id])
    serves: dict[str, set[str]] = defaultdict(set)
    to_visit = [
        (id, channels & {*namespace[id].manifest, *written.get(id, ())})
        for id, channels in asked.items()
    ]
    while to_visit:
        checkpoint_id, channels = to_visit.pop()
        if channels := channels - serves[checkpoint_id]:
            serves[checkpoint_id] |= channels
            to_visit += [(c.id, channels & asked[c.id]) for c in children[checkpoint_id]]
    return {id: channels for id, channels in serves.items() if channels}
