"""From a stored mark to the candidate that it is."""

from collections.abc import Callable

from skysift.search.assessed.assessment import Assessment, NotReady
from skysift.search.assessed.candidates import Candidate
from skysift.search.review.verdicts import name_marked
from skysift.search.stored.store import Store


def list_mark(store: Store, number: int, assess: Callable[[], Assessment]) -> Candidate:
    """A mark on an object that is known already lists that one, and opens it again unless it was found."""
    listed = assess().candidates
    if (candidate := next(iter(listed[listed.mark == number]), None)) is None:
        raise NotReady("The mark is stored, and will be listed when the scan has placed its flight again.")
    if candidate.verdict == "found":
        return candidate
    name_marked(store, number, candidate.id)
    if candidate.verdict is None and not candidate.reopened:
        return candidate
    return assess().candidates.get(candidate.id) or candidate
