"""Writing a picture with tags that `read_tags` gives back."""

from datetime import datetime, timedelta
from pathlib import Path
from xml.sax.saxutils import quoteattr

import cv2
from numpy.typing import NDArray
from PIL import Image

from skysift.ingest.tags import Tags

_XMP = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:skysift="urn:skysift:pose:1" {}/></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


def write_tagged(path: Path, picture: NDArray, tags: Tags) -> None:
    """Write a BGR picture of the tags' size as a JPEG."""
    taken = datetime(1970, 1, 1) + timedelta(seconds=tags.taken_s or 0.0)
    fields = {
        "Model": tags.camera,
        "CreateDate": taken.isoformat(timespec="seconds"),
        "GpsLatitude": tags.lat,
        "GpsLongitude": tags.lon,
        "RelativeAltitude": tags.height_m,
        "GimbalYawDegree": tags.yaw_deg,
        "GimbalPitchDegree": tags.pitch_deg,
        "GimbalRollDegree": tags.roll_deg,
        "CalibratedFocalLength": tags.focal_px,
        "ImageSource": {True: "Thermal", False: "Visible", None: None}[tags.thermal],
    }
    if lens := tags.dewarp:
        centred = lens._replace(cx=lens.cx - tags.width / 2, cy=lens.cy - tags.height / 2)
        fields["DewarpData"] = ",".join(map(str, centred))
    known = (f"skysift:{name}={quoteattr(str(value))}" for name, value in fields.items() if value is not None)
    image = Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))
    image.save(path, "JPEG", quality=95, subsampling=0, xmp=_XMP.format("\n".join(known)).encode())
