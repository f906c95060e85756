"""Words that tell records apart where their names, or the headings above them, look the same."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import NamedTuple, Protocol

from vlaprof.profiler.compare.comparability import excerpts
from vlaprof.profiler.compare.traits import Traits
from vlaprof.profiler.record.record import Record

Facts = Mapping[str, str]
_MOST_FACTS_OF_A_KIND = 3
_LONGEST_VALUE = 48
_LONGEST_PATH = 60


class Identity(Protocol):
    """A digest has these."""

    @property
    def id(self) -> str: ...
    @property
    def created(self) -> datetime: ...
    @property
    def checkpoint(self) -> str | None: ...
    @property
    def options(self) -> dict[str, str]: ...
    @property
    def traits(self) -> Traits: ...


class _RecordIdentity(NamedTuple):
    id: str
    created: datetime
    checkpoint: str | None
    options: dict[str, str]
    traits: Traits


def checkpoint_of(record: Record) -> str | None:
    """The folder of its main weights, or their file where there is only one."""
    paths = [file.path for file in record.weights.files if file.main]
    try:
        return os.path.commonpath(paths)
    except ValueError:
        return None


def labels(records: Sequence[Record]) -> list[str]:
    """Their names. Those of one name also get what differs between them, so that no two records read the same."""
    identities = [_RecordIdentity(r.id, r.created, checkpoint_of(r), r.policy.options, Traits.of(r)) for r in records]
    texts = [record.name for record in records]
    for places in _lookalikes(texts):
        own_parts = _own_checkpoints_and_options([identities[place] for place in places])
        for place, own in zip(places, own_parts, strict=True):
            texts[place] = f"{texts[place]} {own}".rstrip()
    notes = row_notes(texts, identities)
    return [f"{text} ({note})" if note else text for text, note in zip(texts, notes, strict=True)]


def row_notes(texts: Sequence[str], identities: Sequence[Identity]) -> list[str]:
    """For each record's text, what tells it from the others that look the same. Empty where none does."""
    return _notes(texts, [_facts_by_kind(identity) for identity in identities])


def heading_notes(headings: Sequence[str], traits: Sequence[Traits]) -> list[str]:
    """The same for the headings of groups, each with the traits of one of its records."""
    return _notes(headings, [[each.conditions] for each in traits])


def _own_checkpoints_and_options(identities: Sequence[Identity]) -> list[str]:
    path_parts = [(identity.checkpoint or "").split("/") for identity in identities]
    shared_parts = set.intersection(*map(set, path_parts))
    shared_options = set.intersection(*(set(identity.options.items()) for identity in identities))
    texts = []
    for identity, parts in zip(identities, path_parts, strict=True):
        own_path = "/".join(part for part in parts if part not in shared_parts)
        options = [f"{key}={value}" for key, value in identity.options.items() if (key, value) not in shared_options]
        texts.append(" ".join([own_path[-_LONGEST_PATH:], *options]).strip())
    return texts


def _facts_by_kind(identity: Identity) -> list[Facts]:
    """From the most telling kind to the least."""
    chosen = {f"option {key}": value for key, value in identity.options.items()}
    if identity.checkpoint:
        chosen["checkpoint"] = identity.checkpoint
    traits = identity.traits
    measured = f"{identity.created.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    return [
        chosen,
        traits.conditions,
        traits.policy,
        traits.environment,
        {"measured": measured},
        {"record": identity.id[:12]},
    ]


def _notes(texts: Sequence[str], facts: Sequence[Sequence[Facts]]) -> list[str]:
    phrases: list[list[str]] = [[] for _ in texts]
    unsettled = _lookalikes(texts)
    while unsettled:
        places = unsettled.pop()
        added = _first_differences([facts[place] for place in places])
        for place, own in zip(places, added, strict=True):
            phrases[place] += own
        for still_alike in _lookalikes([", ".join(own) for own in added]):
            if len(still_alike) < len(places):
                unsettled.append([places[index] for index in still_alike])
    return [", ".join(own) for own in phrases]


def _first_differences(facts: Sequence[Sequence[Facts]]) -> list[list[str]]:
    """For each, a few phrases from the first kind of fact in which they visibly differ."""
    for of_a_kind in zip(*facts, strict=True):
        names = dict.fromkeys(name for each in of_a_kind for name in each)
        columns = [_phrases(name, [each.get(name) for each in of_a_kind]) for name in names]
        differing = [column for column in columns if len(set(map(_as_it_looks, column))) > 1]
        if differing:
            return [list(row) for row in zip(*differing[:_MOST_FACTS_OF_A_KIND], strict=True)]
    return [[] for _ in facts]


def _phrases(name: str, values: Sequence[str | None]) -> list[str]:
    return [f"{name} {text}" for text in excerpts(values, _LONGEST_VALUE)]


def _lookalikes(texts: Sequence[str]) -> list[list[int]]:
    """The places of each text that occurs more than once."""
    places = defaultdict(list)
    for place, text in enumerate(texts):
        places[_as_it_looks(text)].append(place)
    return [each for each in places.values() if len(each) > 1]


def _as_it_looks(text: str) -> str:
    """A page shows any run of spaces as one."""
    return " ".join(text.split())
