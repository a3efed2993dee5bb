"""The command that opens the console."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from skysift.cli.show import warn
from skysift.errors import InputError

if TYPE_CHECKING:
    from skysift.console.state import Console

HOME = "skysift searches"  # in the user's home folder; new searches go there unless they choose another


def view(
    search: Annotated[Path | None, Argument(metavar="[SEARCH]", help="Open this search.")] = None,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="[default: 8642, or the next that is free]")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    phone: Annotated[
        bool, Option("--phone", help="Let in phones on this network that scan its QR code.")
    ] = False,
    address: Annotated[
        list[str] | None, Option(metavar="IP", help="With --phone, listen on this address alone. Repeatable.")
    ] = None,
    allow: Annotated[
        list[Path] | None,
        Option(
            metavar="FOLDER", exists=True, file_okay=False, help="Phones may use its files too. Repeatable."
        ),
    ] = None,
) -> None:
    """Scan, review, plan and fly from a browser."""
    import webbrowser

    from skysift.console.server import phone_addresses, serving
    from skysift.console.state import Console

    if (address or allow) and not phone:
        raise InputError("--address and --allow are for --phone.")
    console = Console(Path.home() / HOME, [folder.resolve() for folder in allow or ()])
    if search:
        console.open(search)
    with serving(console, port, (address or phone_addresses()) if phone else ()) as url:
        interrupts = _counting_interrupts()
        typer.echo(f"The console is at {url}")
        warn("Closing its page stops nothing. Ctrl-C here stops the console, after bringing any drone home.")
        if phone:
            _offer(console.phone_links)
        if not no_browser:
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # some browsers do not return
        while not interrupts():
            time.sleep(0.1)
        _land(console, interrupts)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    if console.opened:
        _say("Saving.")
        console.opened.desk.close()


def _offer(links: list[str]) -> None:
    """A code is drawn only on a terminal, never into a log."""
    import segno

    warn("To let a phone in, press Phone on that page and scan the code.")
    for link in links if sys.stderr.isatty() else ():
        warn(f"\nOr scan this, for {link.partition('/#')[0]}:")
        segno.make(link).terminal(sys.stderr, compact=True)


def _counting_interrupts() -> Callable[[], int]:
    """A closed terminal and a kill count as Ctrl-C, so that none of them strands a drone."""
    seen: list[int] = []
    for number in (
        each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    ):
        signal.signal(number, lambda number, frame: seen.append(number))
    return lambda: len(seen)


def _land(console: "Console", interrupts: Callable[[], int]) -> None:
    """The pages keep their controls until the drones are down."""
    from skysift.flight.orders import Word

    console.stopping = True
    if console.opened and (flight := console.opened.flight) and flight.job.running:
        flight.end()
        _say("Ending the flight; any drone is coming home. Ctrl-C again leaves it to its own return.")
        while flight.job.running and interrupts() < 2:
            time.sleep(0.1)
        flight.end(Word.QUIT)
        while flight.under_way:
            time.sleep(0.05)
        _say(flight.job.message or "The flight was stopped.", err=False)


def _say(message: str, err: bool = True) -> None:
    with suppress(OSError):  # the terminal may have gone
        typer.echo(message, err=err)
