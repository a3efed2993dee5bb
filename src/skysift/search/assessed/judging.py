"""What the reviewers' verdicts and marks say of each lead."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skysift.search.assessed.leads import Leads
from skysift.search.review.verdicts import MARKED, VERDICTS
from skysift.search.stored.records import Sightings, Verdict


@dataclass(frozen=True, eq=False)
class Judged:
    """All but `clues` have a row for each lead."""

    best: NDArray  # the sighting that stands for it
    verdict: NDArray  # empty if it has none that stands
    reopened: NDArray
    note: NDArray
    mark: NDArray  # the number of its latest; 0 for none
    clues: list[Verdict]

    @classmethod
    def of(cls, leads: Leads, ids: NDArray, verdicts: Mapping[int, Verdict]) -> "Judged":
        count, seen = len(leads), leads.seen
        kinds = np.zeros(count, np.array(VERDICTS).dtype)
        notes, marks = np.full(count, "", object), np.zeros(count, int)
        for index in leads.marks:
            lead, number = leads.lead[index], int(leads.position[index])
            marks[lead], notes[lead] = number, verdicts[number].note
        judged = cls(leads.strongest.copy(), kinds, np.zeros(count, bool), notes, marks, [])
        latest = {verdict.candidate: number for number, verdict in verdicts.items() if verdict.candidate}
        for lead in np.flatnonzero(np.isin(ids, list(latest))).tolist():
            verdict = verdicts[number := latest[int(ids[lead])]]
            if number > marks[lead] or not notes[lead]:
                notes[lead] = verdict.note
            if verdict.kind == MARKED:
                continue
            reviewed = set(verdict.frames)
            if fresh := [index for index in leads.sightings(lead) if _is_fresh(seen, index, reviewed)]:
                judged.best[lead] = max(fresh, key=seen.log_ratio.__getitem__)
            if fresh and verdict.kind != "found":
                judged.reopened[lead] = True
            else:
                kinds[lead] = verdict.kind
            if verdict.kind == "clue":
                judged.clues.append(verdict)
        return judged


def _is_fresh(seen: Sightings, index: int, reviewed: set[int]) -> bool:
    """Whether it raises an alert that a verdict does not cover. It may have been a rock then, and a person now."""
    looks = seen.looks_of(index)
    frames = seen.frames[looks]
    return bool(seen.alert[index]) and (
        reviewed.isdisjoint(frames.tolist()) or not reviewed.issuperset(frames[seen.alerting[looks]].tolist())
    )
