"""Live alerts from streams that are made by moving a window over the real flights' photos.

Streams are H.264 at 1080p with a controller's overlays, and are played by their own clock with a look every 0.3 s.
`copr` and `brighton` have real people pasted in. Times are CPU times on one thread.
A person counts once for each photo, and a ring only if its alert was first raised on that person.
"""

import argparse
import math
import signal
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread

import cv2
import numpy as np

from benchmarks import streams
from benchmarks.adiat import adiat_streaming
from benchmarks.flights import BRIGHTON, COPR, GARFIELD
from benchmarks.planting import paste_people, plant
from benchmarks.streams import FPS, Window
from skysift import Search, WatchRequest, open_watch
from skysift.detect.selection import Sensors, default_detector
from skysift.detect.target import PERSON
from skysift.flight.watch.watcher import Watcher, warm_up
from skysift.search.stored.store import Store
from skysift.synth.figures import draw_figure

SIZE, EVERY, SPEED_M_S, IN_TIME_S = (1920, 1080), 3, 5.0, 2.0
ADIAT_PRESETS = {"moderate, its default": 30.0, "aggressive": 50.0, "very aggressive": 80.0}
# For each flight: its photos' GSD, the windows' widths on the ground, and how many photos are used for each.
PLANS = {GARFIELD: (0.03, (58, 110), 4), COPR: (0.009, (12,), 8), BRIGHTON: (0.017, (30, 48), 5)}


@dataclass(frozen=True)
class Person:
    name: str  # the same in every photo
    image: str
    pixel: tuple[float, float]
    radius_m: float


def card_of(flight, folder, split):
    """Return the folder of a flight's photos, and the people in each."""
    if flight is GARFIELD:
        rows = [row for row in flight.table("people.csv") if row["sure"] == "1"]
        people = [
            Person(r["name"], r["image"], (float(r["x"]), float(r["y"])), float(r["radius_m"])) for r in rows
        ]
        return flight.folder / "images", people
    figures, card = paste_people(flight, split=split), folder / f"{flight.name}-{split}"
    if not card.exists():
        plant(flight, figures, card)
    places = np.array([figure.east_north for figure in figures])
    return card, [
        Person(str(index), pose["image"], tuple(pixel), 1.7)
        for pose in flight.solved["poses"]
        for index, pixel in enumerate(flight.pixels(pose, places))
        if np.isfinite(pixel).all()
    ]


def passes(flight, card, people, width_m):
    """Yield a photo's name and a window for each frame: across each of some photos, level with a person in it."""
    gsd_m, _, count = PLANS[flight]
    names = sorted({person.image for person in people})
    for name in names[:: max(len(names) // count, 1)][:count]:
        (rows, columns), width = (
            cv2.imread(str(card / name), cv2.IMREAD_IGNORE_ORIENTATION).shape,
            width_m / gsd_m,
        )
        half = width * SIZE[1] / SIZE[0] / 2
        y = np.clip(next(person.pixel[1] for person in people if person.image == name), half, rows - half)
        ends = Window(width / 2, y, width), Window(columns - width / 2, y, width)
        seconds = max((columns - width) * gsd_m / min(SPEED_M_S, width_m / 6), 2 * IN_TIME_S)
        yield from ((name, window) for window in streams.between(*ends, seconds))


def stream_of(card, frames, path):
    def pictures():
        read = None
        for index, (name, window) in enumerate(frames):
            if read != name:
                photo = cv2.imread(str(card / name), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
                read, photo = name, cv2.GaussianBlur(photo, (0, 0), max(0.4 * window.width / SIZE[0], 0.3))
            yield streams.with_overlays(window.of(photo, SIZE), index / FPS)

    if not path.exists():
        streams.encode(pictures(), path.with_suffix(".part")).rename(path)
    return path


def new_watcher(store):
    warm_up(sensors := Sensors(default_detector(PERSON), PERSON), PERSON)
    return Watcher(store, sensors, PERSON)


def watched(store, path, frames, people, gsd_m):
    """Return each person's seconds from coming into view to a ring, the alerts on and off people, and looks' times.

    An alert is of the first person whom it rings. On anyone else it is no ring, as it makes no sound.
    """
    watcher, entered_s, ringed_s, on_people, raised, spent_s = new_watcher(store), {}, {}, {}, set(), []
    in_view_s = dict.fromkeys(people, 0.0)
    for index, picture in streams.played(path):
        name, window = frames[index]
        places = {person: window.place(person.pixel, SIZE) for person in people if person.image == name}
        for person, at in places.items():
            if streams.is_clear(at):
                entered_s.setdefault(person, index / FPS)
                in_view_s[person] += 1 / FPS
        if index % EVERY:
            continue
        began_s = time.process_time()
        raised |= {ring.number for ring in watcher.look(picture)}
        spent_s.append(time.process_time() - began_s)
        for ring in watcher.rings:
            away_px = {person: math.hypot(*(at - (ring.x, ring.y)) * SIZE) for person, at in places.items()}
            for person in sorted(places, key=away_px.get):
                near = away_px[person] / SIZE[0] * window.width * gsd_m < person.radius_m
                if (
                    near
                    and person in entered_s
                    and on_people.setdefault(ring.number, person.name) == person.name
                ):
                    ringed_s.setdefault(person, index / FPS + spent_s[-1])
    delays_s = {p: ringed_s.get(p, math.inf) - s for p, s in entered_s.items() if in_view_s[p] >= IN_TIME_S}
    return delays_s, on_people, raised - on_people.keys(), spent_s


def boxed(detect, path, frames, people, gsd_m):
    """Return a peer's seconds to each person's first box, its other boxes in each frame, and each frame's time."""
    entered_s, boxed_s, others, spent_s = {}, {}, [], []
    for index, picture in streams.played(path):
        (name, window), pixels = frames[index], picture.decode(SIZE[0])
        began_s = time.process_time()
        boxes_px = np.reshape(detect(pixels, index / FPS), (-1, 2))
        spent_s.append(time.process_time() - began_s)
        other = np.array([streams.is_clear(at) for at in boxes_px / SIZE], bool)
        for person in (person for person in people if person.image == name):
            if streams.is_clear(at := window.place(person.pixel, SIZE)):
                entered_s.setdefault(person, index / FPS)
            near = np.hypot(*(boxes_px - at * SIZE).T) / SIZE[0] * window.width * gsd_m < person.radius_m
            other &= ~near
            if near.any() and person in entered_s:
                boxed_s.setdefault(person, index / FPS)
        others.append(other.sum())
    return {person: s - entered_s[person] for person, s in boxed_s.items()}, others, spent_s


def found_by_scan(search, people):
    alerts = (candidates := search.assess().candidates)[candidates.alert]
    plane, found = search.settings.projection, set()
    for person in people:
        place_m = plane.east_north(search.locate(person.image, person.pixel))
        if (np.linalg.norm(alerts.place_m - place_m, axis=1) < person.radius_m + 0.5).any():
            found.add(person)
    return found


def passing(flight, folder, split, adiat):
    """Watch each of a flight's streams, then scan its card into the same search."""
    (card, people), (gsd_m, widths_m, _) = card_of(flight, folder, split), PLANS[flight]
    with tempfile.TemporaryDirectory() as scratch:
        results, peers = [], {}
        with closing(Store(Path(scratch), create=True)) as store:
            for width_m in widths_m:
                frames = list(passes(flight, card, people, width_m))
                path = stream_of(card, frames, folder / f"{flight.name}-{split}-{width_m}.flv")
                results.append((width_m, len(frames) / FPS, *watched(store, path, frames, people, gsd_m)))
                peers[width_m] = {
                    name: boxed(adiat_streaming(adiat, percentile), path, frames, people, gsd_m)
                    for name, percentile in (ADIAT_PRESETS.items() if adiat else ())
                }
        flight.scan(Path(scratch), card)
        with Search.open(scratch) as search:
            found, live = found_by_scan(search, people), list(search.live_alerts)
            listed = search.assess().candidates
            placed, known_m = listed.numbered(live), listed.place_m[listed.detected]
            joined = sum(
                np.linalg.norm(known_m - at_m, axis=1).min() < PERSON.size_m for at_m in placed.place_m
            )
            for number, alert in search.live_alerts.items():
                (folder / f"{flight.name}-alert-{number}.jpg").write_bytes(alert.crops[0])
    for width_m, seconds, delays_s, on_people, others, spent_s in results:
        delays = np.array([delay_s for person, delay_s in delays_s.items() if person in found])
        print(
            f"{flight.name}, {width_m} m wide, {seconds:.0f} s: of {len(delays)} people whom the scan finds, "
            f"{(delays <= IN_TIME_S).sum()} ringed within 2 s and {np.isfinite(delays).sum()} at all, by "
            f"{len(on_people)} alerts on {len(set(on_people.values()))} different people; "
            f"{len(others)} others, {60 * len(others) / seconds:.1f} a minute; "
            "ms a look: median {:.0f}, 95th percentile {:.0f}".format(
                *1000 * np.quantile(spent_s, [0.5, 0.95])
            )
        )
        for name, (boxed_s, boxes, frames_s) in peers[width_m].items():
            delays = np.array([boxed_s.get(person, math.inf) for person in delays_s if person in found])
            print(
                f"    ADIAT, {name}: {(delays <= IN_TIME_S).sum()} boxed within 2 s and {np.isfinite(delays).sum()} "
                "at all; "
                f"{np.mean(boxes):.1f} other boxes in each frame; {1000 * np.median(frames_s):.0f} ms a frame"
            )
    print(
        f"{flight.name}: of {len(live)} live alerts, the card placed {len(placed)}, and {joined} of them "
        "within a body's length of one of the scan's own candidates",
        flush=True,
    )


def hovering(folder):
    """Sway for a minute over a real walker, zooming in and out and tilting on the way."""
    card, people = card_of(GARFIELD, folder, "")
    person, rng = (
        [each for each in people if each.image.endswith("0000_RGB.JPG")][-1],
        np.random.default_rng(0),
    )
    wide = Window(*person.pixel, 1500)
    close, tilted = replace(wide, width=600), replace(wide, turn_deg=60, keystone=0.4)
    windows = streams.hover(wide, 25, rng) + streams.between(wide, close, 2) + streams.hover(close, 13, rng)
    windows += streams.between(close, tilted, 5) + streams.hover(tilted, 15, rng)
    frames = [(person.image, window) for window in windows]
    with tempfile.TemporaryDirectory() as scratch, closing(Store(Path(scratch), create=True)) as store:
        _, on_person, others, _ = watched(
            store, stream_of(card, frames, folder / "hover.flv"), frames, [person], 0.03
        )
    print(f"A 60 s hover: {len(on_person)} alerts on the person, and {len(others)} others", flush=True)


def enduring(folder, minutes):
    """Receive by RTMP in real time, from senders that stall and die, while a reviewer judges every alert.

    Each sender shows other ground with one drawn figure, anywhere in it.
    It is 360p, to spare the processor.
    """
    rng, photos = np.random.default_rng(0), sorted((BRIGHTON.folder / "images").iterdir())
    heard, judged, shown, missed, sizes_mb = [], {}, 0, 0, []
    with tempfile.TemporaryDirectory() as scratch:
        request = WatchRequest("rtmp://127.0.0.1:0", Path(scratch))
        with open_watch(request) as watch, Search.open(scratch) as search:
            (thread := Thread(target=watch.run, args=(heard.append,))).start()
            end_s = time.monotonic() + 60 * minutes
            while time.monotonic() < end_s:
                photo = cv2.imread(str(photos[shown % len(photos)]), cv2.IMREAD_REDUCED_COLOR_4)
                window, before = Window(*rng.uniform((250, 150), (750, 400)), 400), len(heard)
                x, y = rng.uniform(0.2, 0.8, 2)
                at_px = window.x + 400 * (x - 0.5), window.y + 225 * (y - 0.5)
                draw_figure(photo, *at_px, 24, rng, (30, 40, 220), "lying")
                pictures = (each.of(photo, (640, 360)) for each in streams.hover(window, 4, rng))
                path, shown = streams.encode(pictures, folder / "soak.flv"), shown + 1
                with streams.sender(path, watch.address, "-stream_loop", "-1") as process:
                    for stop in (signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL):
                        time.sleep(rng.uniform(3, 6))
                        process.send_signal(stop)
                view = watch.view()
                ringed = any(math.hypot(r.x - x, r.y - y) < 0.08 for r in view.rings)
                missed += not ringed or before == len(heard)
                for number in heard[len(judged) :]:
                    judged[number] = str(rng.choice(["dismissed", "clue", "found"]))
                    search.give_verdict([number], judged[number])
                sizes_mb.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6)
            watch.stop()
            thread.join()
        with Search.open(scratch) as search:
            kept = (
                len(search.live_alerts.keys() & heard),
                sum(search.review.of(n).kind == judged[n] for n in judged),
            )
    print(
        f"{minutes:g} minutes, {watch.looks} looks, {shown} stalls and reconnections: {missed} figures missed; "
        f"{kept[0]} of {len(heard)} alerts and {kept[1]} of {len(judged)} verdicts kept; MB after each quarter:",
        *(f"{part[-1]:.0f}" for part in np.array_split(sizes_mb, 4)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    flights = {flight.name: flight for flight in PLANS}
    parser.add_argument("parts", nargs="*", help=f"{', '.join(flights)}, hover or hour; by default all")
    parser.add_argument("--minutes", type=float, default=60, help="of the hour")
    parser.add_argument("--adiat", type=Path, help="a checkout of ADIAT, with its requirements importable")
    parser.add_argument("--people", choices=("test", "train"), default="test")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/watch"), help="keeps the streams")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or [*flights, "hover", "hour"]:
        if part == "hover":
            hovering(arguments.output)
        elif part == "hour":
            enduring(arguments.output, arguments.minutes)
        else:
            passing(flights[part], arguments.output, arguments.people, arguments.adiat)


if __name__ == "__main__":
    main()
