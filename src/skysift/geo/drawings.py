"""The polygons and lines in GeoJSON, KML, KMZ and GPX files, as drawn. Positions are longitude, latitude."""

import codecs
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pyproj import Transformer
from pyproj.exceptions import ProjError

from skysift.errors import InputError

MAX_BYTES = 100_000_000  # also of a KMZ once it is unpacked
MAX_VERTICES = 1_000_000
MAX_XML_DEPTH = 100
MAX_XML_ELEMENTS = 2_000_000
_WGS84_NAMES = re.compile(r"CRS:?84|\b(4326|4979|4258|4269|4283|7844|4167)\b")  # and datums within 2 m of it
# Where a tool has no properties, a line of the description does.
_NOTED = re.compile(r"(?:^|>)\s*(poa|cover)\s*[:=]\s*([0-9.,]+ ?%)\s*(?:$|<)", re.IGNORECASE | re.MULTILINE)

Line = list  # of positions


@dataclass
class Drawing:
    """One feature, placemark, route or track."""

    properties: dict[str, Any]
    polygons: list[list[Line]] = field(default_factory=list)  # each an outline and then its holes
    lines: list[Line] = field(default_factory=list)
    recorded: bool = False  # it is where someone went, with times

    @property
    def vertices(self) -> int:
        return sum(map(len, self.lines)) + sum(len(ring) for rings in self.polygons for ring in rings)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file or its features into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise InputError(f"{path}: a feature or its coordinates are malformed.") from None


def read_drawings(path: Path) -> list[Drawing]:
    """Read a file by its ending. Call it under `naming`."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"larger than the limit of {MAX_BYTES // 10**6} MB")
    ending, drawings, vertices = path.suffix.lower(), [], 0
    if ending == ".kmz":
        found = _from_kmz(path)
    else:
        found = (_from_xml if ending in (".kml", ".gpx", ".xml") else _from_geojson)(path.read_bytes())
    for drawing in found:
        _check_vertices(vertices := vertices + drawing.vertices)
        drawings.append(drawing)
    return drawings


def _check_vertices(count: int) -> None:
    if count > MAX_VERTICES:
        raise InputError(f"more than the limit of {MAX_VERTICES:,} vertices; simplify it")


def _from_geojson(data: bytes) -> Iterator[Drawing]:
    _check_vertices(data.count(b"[") // 2)  # before the slow part
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno} is not valid GeoJSON ({error.msg}); KML, KMZ and GPX need their own endings"
        ) from None
    except UnicodeDecodeError:
        raise InputError("not GeoJSON in UTF-8, and not named .kml, .kmz or .gpx") from None
    onto = _onto_wgs84(str(((document.get("crs") or {}).get("properties") or {}).get("name", "CRS84")))
    for feature in document["features"] if document["type"] == "FeatureCollection" else [document]:
        drawing = Drawing({"id": feature.get("id")} | (feature.get("properties") or {}))
        _add_geometry(drawing, feature.get("geometry") if feature["type"] == "Feature" else feature)
        drawing.recorded = any(len(line[0]) > 3 and line[0][3] for line in drawing.lines)  # as CalTopo writes
        if onto:
            for line in (*drawing.lines, *(ring for rings in drawing.polygons for ring in rings)):
                line[:] = onto.itransform([position[:2] for position in line])
        yield drawing


def _onto_wgs84(crs: str) -> Transformer | None:
    try:
        if _WGS84_NAMES.search(crs):
            return None
        if code := re.search(r"EPSG[:/][\d.]*[:/]?\b(\d{4,5})$", crs, re.IGNORECASE):
            return Transformer.from_crs(int(code[1]), 4326, always_xy=True, allow_ballpark=False)
    except ProjError:
        pass
    raise InputError(f"its coordinates are in {crs}; export it in WGS 84 longitude and latitude")


def _add_geometry(drawing: Drawing, geometry: Any) -> None:
    kind = geometry["type"] if geometry else "Point"  # neither has an outline
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            _add_geometry(drawing, member)
    elif kind in ("Polygon", "MultiPolygon", "LineString", "MultiLineString"):
        parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
        (drawing.polygons if kind.endswith("Polygon") else drawing.lines).extend(filter(None, parts))
    elif kind not in ("Point", "MultiPoint"):
        raise InputError(f"{kind!r} is not a GeoJSON type")


def _from_kmz(path: Path) -> Iterator[Drawing]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(".kml") and not Path(member.filename).name.startswith(".")
            ]
            if not members:
                raise InputError("no KML file inside it")
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise InputError(f"larger than the limit of {MAX_BYTES // 10**6} MB when unpacked")
            for member in members:
                with archive.open(member) as file:
                    yield from _from_xml(file.read(member.file_size))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InputError("not a readable KMZ; it is damaged, locked with a password, or not a zip") from None


def _from_xml(data: bytes) -> Iterator[Drawing]:
    _check_vertices(data.count(b"<trkpt") + data.count(b"<rtept"))  # before the slow part
    for element in _parse_xml(data).iter():
        if element.tag == "Placemark":
            yield _placemark(element)
        elif element.tag in ("trk", "rte"):
            yield _track(element)


def _parse_xml(data: bytes) -> Element:
    """Return the tree without namespaces, which mapping tools often use without declaring them."""
    if data.count(b"<") - data.count(b"</") > MAX_XML_ELEMENTS:
        raise InputError(f"more than the limit of {MAX_XML_ELEMENTS:,} XML elements")
    builder, parser, open_tags = TreeBuilder(), expat.ParserCreate(), []

    def start(name: str, attributes: dict[str, str]) -> None:
        open_tags.append(name.rpartition(":")[2])
        if len(open_tags) > MAX_XML_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_XML_DEPTH} XML elements")
        builder.start(open_tags[-1], attributes)

    def refuse_entities(*_: object) -> None:
        raise InputError("it declares XML entities, which no map needs")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: builder.end(open_tags.pop())
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entities
    parser.buffer_text = True
    try:
        parser.Parse(data.removeprefix(codecs.BOM_UTF8).lstrip(), True)
    except expat.ExpatError as error:
        raise InputError(f"not valid XML ({error})") from None
    return builder.close()


def _placemark(element: Element) -> Drawing:
    properties: dict[str, Any] = dict(_NOTED.findall(element.findtext("description", "")))
    properties |= {data.get("name", ""): data.findtext("value") for data in element.iter("Data")}
    properties |= {data.get("name", ""): data.text for data in element.iter("SimpleData")}
    drawing = Drawing(properties | ({"name": name} if (name := element.findtext("name")) else {}))
    for polygon in element.iter("Polygon"):
        if outer := _kml_lines(polygon.iterfind("outerBoundaryIs//coordinates")):
            drawing.polygons.append(
                [*outer[:1], *_kml_lines(polygon.iterfind("innerBoundaryIs//coordinates"))]
            )
            drawing.polygons.extend([ring] for ring in outer[1:])
    for ring in ("LinearRing", ".//MultiGeometry/LinearRing"):
        drawing.polygons.extend([line] for line in _kml_lines(element.iterfind(f"{ring}/coordinates")))
    drawing.lines = _kml_lines(element.iterfind(".//LineString/coordinates"))
    return drawing


def _kml_lines(elements: Iterable[Element]) -> list[Line]:
    lines = []
    for element in elements:
        text = element.text or ""
        _check_vertices(text.count(",") // 2)
        # Typed files have spaces beside the commas.
        positions = " ".join(text.split()).replace(" ,", ",").replace(", ", ",").split()
        lines.append([position.split(",") for position in positions])
        if crowded := next((position for position in lines[-1] if not 2 <= len(position) <= 3), None):
            raise InputError(f"{','.join(crowded)[:60]!r} is not longitude,latitude with decimal points")
    return [line for line in lines if line]


def _track(element: Element) -> Drawing:
    notes = "\n".join(element.findtext(tag, "") for tag in ("desc", "cmt"))
    lines = [
        [(point.attrib["lon"], point.attrib["lat"]) for point in part if point.tag in ("trkpt", "rtept")]
        for part in element.findall("trkseg") or [element]
    ]
    return Drawing(
        dict(_NOTED.findall(notes)) | {"name": element.findtext("name")},
        lines=[line for line in lines if line],
        recorded=element.find("trkseg/trkpt/time") is not None,
    )
