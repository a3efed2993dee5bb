"""The console hands each candidate to one reviewer."""

import pytest

from skysift.console.session.review import LEASE_S, Leases, ReviewService
from skysift.console.session.session import SearchSession


@pytest.fixture
def clock():
    return [0.0]


@pytest.fixture
def service(search_folder, clock, monkeypatch):
    monkeypatch.setattr(SearchSession, "_write_files", lambda self: None)
    service = ReviewService(SearchSession(search_folder))
    service.leases = Leases(lambda: clock[0])
    yield service
    service.search_session.close()


def handed(service, reviewer, move="onward", start=None):
    listing, rows = service.hand_out(reviewer, move, start)
    return listing.candidates[int(rows[0])].id if len(rows) else None


def test_an_alert_is_with_one_reviewer_until_that_one_falls_silent(service, clock):
    listed = service.search_session.assessed().assessment.candidates
    alerts = listed.id[listed.alert].tolist()
    assert [handed(service, str(n)) for n in range(len(alerts) + 1)] == [*alerts, None]
    assert handed(service, "0") == alerts[0]  # the reply was lost
    clock[0] += 0.9 * LEASE_S
    service.leases.renew("0")
    clock[0] += 0.9 * LEASE_S
    assert handed(service, "late") == alerts[1]
    service.judge("0", "key", alerts[0], "dismissed", None, 99)
    assert handed(service, "0", start=alerts[0]) not in alerts[:2]


def test_steps_pass_over_what_others_hold_and_stop_at_the_ends(service):
    first, second, third = service.search_session.assessed().assessment.candidates.id[:3].tolist()
    assert handed(service, "bo", "here", second) == second
    assert handed(service, "ann", "next", first) == third
    assert handed(service, "ann", "previous", third) == first
    assert handed(service, "ann", "previous", first) is None
    assert service.leases.of_others("bo") == [first]


def sheet(service, reviewer, count):
    return {c.id: c.looks for group in service.hand_out_sheet(reviewer, count, weak=True) for c, _ in group}


def test_contact_sheets_do_not_overlap_and_picks_stay_leased(service):
    anns, bos = sheet(service, "ann", 6), sheet(service, "bo", 6)
    assert len(anns) == len(bos) == 6 and not anns.keys() & bos.keys()
    assert handed(service, "cy", "next") not in {*anns, *bos}
    first, second, *rest = anns
    service.hand_out("ann", "here", first, picked=[first, second])
    assert {first, second} <= set(service.leases.of_others("bo")) and not set(rest) & set(
        service.leases.of_others("bo")
    )


def test_two_reviewers_who_add_to_one_note_do_not_repeat_its_start(service):
    [number] = sheet(service, "ann", 1)
    service.write_note("ann", "a", number, "a boot", "")
    service.write_note("ann", "b", number, "a boot, red", "a boot")
    service.write_note("bo", "c", number, "a boot, by the wall", "a boot")
    with service.search_session.open() as search:
        assert search.review.of(number).note == "a boot, red; by the wall"


def test_a_sheet_is_one_command_that_spares_what_changed_since_it_was_shown(service):
    shown = sheet(service, "ann", 8)
    found, noted, taken, grown, *rest = shown
    service.judge("bo", "a", found, "found", None, 99)
    service.write_note("bo", "b", noted, "a boot?", "")
    handed(service, "bo", "here", taken)
    shown[grown] -= 1
    for _ in range(2):  # the reply was lost
        service.dismiss_all("ann", "c", shown)
    with service.search_session.open() as search:
        events = search.review.command("c")
        assert sorted(event.candidate for event in events) == sorted(rest)
        assert service.undo("ann", "d", events[-1].number) == events
        assert [event.kind for event in search.review.standing.values()] == ["found", "note"]
    assert not {found, noted} & sheet(service, "ann", 8).keys()
