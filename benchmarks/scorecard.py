"""The real-flight scorecard: every real flight at the defaults, and real people pasted into spoilt copies.

A person's rank is that of the best alert that lies on them, or has them among its views. Pasted people lie on
model-labelled open ground, and are drawn over any cover there. `sheffield` is scanned with a typed height, and `copr`
and `forest` with their pose tables.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks.flights import ALL_FLIGHTS, BRIGHTON
from benchmarks.planted import HIT_M, cells_of, distances
from benchmarks.planting import paste_people, plant
from benchmarks.spoiling import SPOILINGS, USUAL
from skysift import Options, Search, SkysiftError

LYING_RADIUS_M = 1.5  # about a person given by position; `forest`'s nearest two lie 2.4 m apart
UNDER_CANOPY, IN_THE_OPEN = 0.25, 0.5  # the max and min POD that are right
SHEET_PX, SHEET_COLUMNS, SHEET_MAX = 128, 12, 96


def labelled_people(flight):
    """Return rows of name, radius_m and sure, with either image, x and y or lat and lon."""
    if (flight.folder / "people.csv").exists():
        rows = flight.table("people.csv")
        return [{"name": str(n), "radius_m": LYING_RADIUS_M, "sure": "1"} | row for n, row in enumerate(rows)]
    if (flight.folder / "sightings.csv").exists():
        rows = [row for row in flight.table("sightings.csv") if row["target"].startswith("people")]
        return [{"name": row["target"], "radius_m": 2.0, "sure": "1"} | row for row in rows]
    return []


def located(search, row):
    """Return where a label lies on the search's plane; NaN if its photo was not placed."""
    projection = search.settings.projection
    if "image" not in row:
        return projection.east_north((float(row["lat"]), float(row["lon"])))
    try:
        return projection.east_north(search.locate(row["image"], [[float(row["x"]), float(row["y"])]])[0])
    except SkysiftError:
        return np.full(2, np.nan)


def shows(search, alerts, views, row):
    """Return which alerts lie within a label's radius, or have it among their views."""
    radius_m = float(row["radius_m"])
    near = np.hypot(*(alerts.place_m - located(search, row)).T) < radius_m
    for number, frame in search.frames.items():
        if frame.name == row.get("image"):
            for index, own in enumerate(views):
                offsets = [
                    (v.x_px - float(row["x"]), v.y_px - float(row["y"])) for v in own if v.frame == number
                ]
                near[index] |= any(np.hypot(*px) * frame.resolution_m < radius_m for px in offsets)
    return near


def ranking(flight, search, sheet=None):
    """Return the sure people's ranks and the other alerts a hectare, and draw the alerts on `sheet`."""
    assessment = search.assess()
    alerts = assessment.candidates[assessment.candidates.alert]
    views = [search.views(alert) for alert in alerts]
    best, people = {}, np.zeros(len(alerts), bool)
    for row in labelled_people(flight):
        people |= (near := shows(search, alerts, views, row))
        if row["sure"] == "1":
            best[row["name"]] = min([best.get(row["name"], np.inf), *np.flatnonzero(near) + 1])
    if sheet and views:
        cv2.imwrite(str(sheet), contact_sheet(views, people))
    ranks = " ".join(f"{rank:.0f}" if np.isfinite(rank) else "none" for rank in sorted(best.values()))
    return ranks or "-", f"{(~people).sum() / assessment.seen_ha:.1f}"


def contact_sheet(views, people):
    """Return each alert's clearest view under its rank, which is green for a labelled person."""
    views = views[:SHEET_MAX]
    sheet = np.zeros((-(-len(views) // SHEET_COLUMNS) * SHEET_PX, SHEET_COLUMNS * SHEET_PX, 3), np.uint8)
    for index, own in enumerate(views):
        top, left = (SHEET_PX * at for at in divmod(index, SHEET_COLUMNS))
        crop = cv2.imdecode(np.frombuffer(own[0].jpeg, np.uint8), cv2.IMREAD_COLOR)
        sheet[top : top + SHEET_PX - 2, left : left + SHEET_PX - 2] = cv2.resize(crop, (SHEET_PX - 2,) * 2)
        colour = (0, 255, 0) if people[index] else (0, 255, 255)
        cv2.putText(sheet, str(index + 1), (left + 2, top + 15), 0, 0.55, colour, 1, cv2.LINE_AA)
    return sheet


def cover_score(flight, search):
    if not (flight.folder / "cover.csv").exists():
        return "-"
    assessment, right = search.assess(), []
    for row in flight.table("cover.csv"):
        place_m = located(search, row)
        cell = assessment.grid.cells_at(place_m) if np.isfinite(place_m).all() else -1
        pod = assessment.pod.ravel()[cell] if cell >= 0 else 0.0
        right.append(pod <= UNDER_CANOPY if row["cover"] == "canopy" else pod >= IN_THE_OPEN)
    return f"{sum(right)} of {len(right)}"


def cpu_s(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def flight_row(flight, output):
    photos, folder = sorted((flight.folder / "images").iterdir()), output / flight.name
    shutil.rmtree(folder, ignore_errors=True)
    try:
        scan_s = cpu_s(lambda: flight.scan(folder))
    except SkysiftError:
        return flight.name, f"0 of {len(photos)}"
    decode_s = np.mean([cpu_s(lambda photo=photo: cv2.imread(str(photo))) for photo in photos[::4]])
    with Search.open(folder) as search:
        placed, pod = len(photos) - len(search.skipped), search.assess().mean_pod
        fused, cover = ranking(flight, search, output / f"{flight.name}.jpg"), cover_score(flight, search)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Search.open(shutil.copytree(folder, f"{scratch}/s")) as search,
    ):
        search.update(Options(fusion="best-look"))
        best_look = ranking(flight, search)
    decodes = scan_s / len(photos) / decode_s
    return (
        flight.name,
        f"{placed} of {len(photos)}",
        *fused,
        *best_look,
        cover,
        f"{pod:.2f}",
        f"{decodes:.1f}",
    )


def stated_and_realised(flight, figures, assessment):
    """Return the POD stated where each figure lies, whether it alerted, and the count of other alerts."""
    cells = cells_of(flight, figures, assessment)
    near = distances(flight, figures, [c for c in assessment.candidates if c.alert]) < HIT_M
    stated = np.where(cells >= 0, assessment.pod.ravel()[cells], 0.0)
    return stated, near.any(axis=1), int((~near.any(axis=0)).sum())


def spoilt_row(flight, way, figures, output):
    folder = output / f"{flight.name}-{way.replace(' ', '-')}"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as photos:
        plant(flight, figures, Path(photos), SPOILINGS[way])
        try:
            assessment = flight.scan(folder, Path(photos))
        except SkysiftError:
            return flight.name, way, "refused", "0.00", "+0.00", "-", f"0 of {len(figures)}", "0"
    stated, alerted, others = stated_and_realised(flight, figures, assessment)
    pods = f"{stated.mean():.2f}", f"{alerted.mean():.2f}", f"{stated.mean() - alerted.mean():+.2f}"
    # A person who is pasted beside a tree is drawn over its crown, where a real one would be hidden.
    clear = assessment.hidden.ravel()[cells_of(flight, figures, assessment)] < 0.1
    in_the_clear = f"{np.mean((stated - alerted)[clear]):+.2f} ({clear.sum()})" if clear.any() else "-"
    return flight.name, way, *pods, in_the_clear, f"{alerted.sum()} of {len(figures)}", str(others)


def spoilt_cover_row(flight, way, output):
    folder = output / f"{flight.name}-{way.replace(' ', '-')}"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as photos:
        plant(flight, [], Path(photos), SPOILINGS[way])
        flight.scan(folder, Path(photos))
        with Search.open(folder) as search:
            return flight.name, way, cover_score(flight, search)


def show(columns, rows):
    table, progress = Table(*columns), Console(stderr=True, width=200)
    for row in rows:
        progress.print(*row, sep=" | ", highlight=False)
        table.add_row(*row)
    if table.rows:
        Console(width=160).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/scorecard"))
    parser.add_argument("--flights", nargs="*", default=list(ALL_FLIGHTS), choices=list(ALL_FLIGHTS))
    parser.add_argument("--spoil", nargs="*", default=list(USUAL), choices=[*SPOILINGS, "all"])
    parser.add_argument(
        "--paste-into", nargs="*", default=["brighton"], choices=["brighton", "sheffield", "copr"]
    )
    parser.add_argument("--people", default="test", choices=["test", "train"], help="train is for tuning")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    output, ways = options.output, list(SPOILINGS) if "all" in options.spoil else options.spoil
    output.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    flights = [ALL_FLIGHTS[name] for name in options.flights]
    if flights:
        with tempfile.TemporaryDirectory() as scratch:  # so that no flight pays for compiling
            BRIGHTON.scan(Path(scratch), sorted((BRIGHTON.folder / "images").iterdir())[:3])
    ranked = "Ranks of people", "Other alerts / ha"
    show(
        (
            "Flight",
            "Placed",
            *ranked,
            *(f"{name}, best-look" for name in ranked),
            "Cover",
            "Mean POD",
            "Decodes",
        ),
        (flight_row(flight, output) for flight in flights),
    )
    labelled = [flight for flight in flights if (flight.folder / "cover.csv").exists() and "haze 0.4" in ways]
    show(
        ("Flight", "Spoilt by", "Cover"),
        (spoilt_cover_row(flight, "haze 0.4", output) for flight in labelled),
    )
    pasted = {
        name: paste_people(ALL_FLIGHTS[name], options.seed, options.people) for name in options.paste_into
    }
    show(
        (
            "Flight",
            "Spoilt by",
            "Stated POD",
            "Realised POD",
            "Difference",
            "With no cover mapped",
            "Alerted",
            "Other alerts",
        ),
        (spoilt_row(ALL_FLIGHTS[name], way, pasted[name], output) for name in pasted for way in ways),
    )
    print(f"The searches and contact sheets are in {output}.")


if __name__ == "__main__":
    main()
