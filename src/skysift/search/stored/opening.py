"""Opening a search to add to it, or making one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from skysift.errors import InputError, SearchError
from skysift.search.stored.store import FILE_NAME, LOCK_NAME, Store, exclusive


@contextmanager
def open_to_add(folder: Path, hopeless: type[BaseException] | tuple[()] = ()) -> Iterator[Store]:
    """Yield the search, locked. A new one is taken away again if it fails with no frame, or is `hopeless`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a search is a folder.")
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SearchError(f"{folder} cannot be made ({error.strerror}).") from None
    discard = False
    try:
        with exclusive(folder):  # first, or the loser of two scans would take away the winner's search
            is_new = discard = not (folder / FILE_NAME).exists()
            try:
                with closing(Store(folder, create=True)) as store:
                    discard = False
                    try:
                        yield store
                    except BaseException as error:
                        discard = is_new and (isinstance(error, hopeless) or not store.flights())
                        raise
            finally:
                for ending in ("", "-wal", "-shm") if discard else ():
                    with suppress(OSError):
                        (folder / f"{FILE_NAME}{ending}").unlink()
    finally:
        if discard:
            with suppress(OSError):
                (folder / LOCK_NAME).unlink()
                for parent in made:
                    parent.rmdir()
