"""The calls that scan photos, or fuse a stored flight again."""

from skysift import options as o
from skysift.api.search import update_and_report
from skysift.api.workers import worker_pool
from skysift.errors import InputError
from skysift.export.formats import write_outputs
from skysift.parallel import Progress
from skysift.search import Search
from skysift.search.assessed.assessment import Assessment
from skysift.search.correcting import Amendment, correct_flight
from skysift.search.kernels import compile_ahead
from skysift.search.options import Options
from skysift.search.salvage import salvage
from skysift.search.scan import ScanOutcome, ScanRequest, scan
from skysift.search.stored.practice import DEMO_PHOTOS
from skysift.synth.flight import render_flight


@o.naming_arguments(o.SCAN_OPTIONS)
def scan_and_report(
    request: ScanRequest, folder: o.PathLike, workers: int | None = None, progress: Progress | None = None
) -> tuple[ScanOutcome, Assessment]:
    """Add the inputs to the search in `folder`, which is made if it is absent, and write its files."""
    o.require_instance("request", request, ScanRequest)
    folder = o.FOLDER(folder)
    with worker_pool(workers, progress) as executor:
        compile_ahead(executor)
        outcome = scan(request, folder, executor)
        with Search.open(folder) as search:
            return outcome, write_outputs(search)


@o.naming_arguments()
def salvage_and_report(
    damaged: o.PathLike, folder: o.PathLike, progress: Progress | None = None
) -> tuple[list[str], Assessment]:
    """Copy what is whole of a search into the new `folder`. Return what was lost, in words, and its assessment."""
    losses = salvage(o.DAMAGED(damaged), o.FOLDER(folder))
    return losses, update_and_report(folder, Options(), progress)


@o.naming_arguments()
def run_demo(folder: o.PathLike, progress: Progress | None = None) -> tuple[ScanOutcome, Assessment]:
    """Draw a small flight and scan it. Its photos are kept in `folder`/demo-photos, to try other options on."""
    folder = o.FOLDER(folder)
    photos = folder / DEMO_PHOTOS
    if (folder / "search.sqlite").exists() and not photos.is_dir():
        raise InputError(f"{folder} holds a real search; give the demo another folder with -o.")
    return scan_and_report(ScanRequest(render_flight(photos).photos), folder, progress=progress)


@o.naming_arguments((o.FLIGHT, *o.CORRECT_OPTIONS))
def correct_and_report(
    folder: o.PathLike, flight: int | None, amendment: Amendment, progress: Progress | None = None
) -> Assessment:
    """Amend a stored flight, fuse it again and write the files. `flight` may be None if there is only one."""
    o.require_instance("amendment", amendment, Amendment)
    folder, flight = o.FOLDER(folder), o.FLIGHT.optional(flight)
    with Search.open(folder) as search, worker_pool(None, progress) as executor:
        correct_flight(search.store, flight, amendment, executor)
        return write_outputs(search)
