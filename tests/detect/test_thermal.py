"""Recognising thermal frames, reading their palettes, and planting in them."""

import cv2
import numpy as np
import pytest

from skysift.detect.selection import Sensors, default_detector
from skysift.detect.target import FAWN, PERSON
from skysift.detect.thermal import fit_palette, levelled, noise_of, palettes, recognise
from skysift.detect.thermal_flight import Origin, Preview, white_hot_evidence
from skysift.detect.thermal_sensor import body_contrast
from skysift.detect.warm_spots import WarmSpotDetector
from skysift.errors import InputError, PhotoError
from skysift.ingest.photo import check_picture, decode

SPOT = (100, 200)  # row, column


def kelvin(spot_k=5.0, texture_k=0.1, shape=(256, 320)):
    rng, spot = np.random.default_rng(0), np.zeros(shape, np.float32)
    spot[SPOT[0] - 1 : SPOT[0] + 2, SPOT[1] - 1 : SPOT[1] + 2] = spot_k
    ground = cv2.resize(rng.normal(0, texture_k, (32, 40)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(spot, (0, 0), 0.6) + ground + rng.normal(0, 0.05, shape)


def exposed(scene, gain=30.0, ground=60):
    return np.clip(ground + gain * scene, 0, 255).round().astype(np.uint8)


def grey(warmth):
    return cv2.cvtColor(warmth, cv2.COLOR_GRAY2BGR)


def saved(picture):
    return cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 92])[1], cv2.IMREAD_COLOR)


def spot_scores(warmth):
    return WarmSpotDetector(0.4).score(grey(levelled(warmth)[0]))


@pytest.fixture
def street(data):
    return cv2.imread(str(sorted((data / "people/hit_uav/test/images").iterdir())[60]))


@pytest.fixture
def park(data):
    return cv2.imread(str(data / "flights/brighton/images/DJI_0026.JPG"), cv2.IMREAD_REDUCED_COLOR_4)


@pytest.mark.parametrize("name", ["m2ea_thermal", "m3t_thermal", "m4t_thermal_roll180", "xt2_thermal"])
def test_real_thermal_photos_are_recognised_without_their_tags(data, name):
    assert recognise(cv2.imread(str(data / f"formats/photos/dji_{name}.jpg")), None).thermal


def test_photos_are_not_thermal_in_grey_or_of_snow_or_at_a_sensors_size(park):
    shades = cv2.cvtColor(park, cv2.COLOR_BGR2GRAY)
    snow = np.clip(cv2.resize(shades, (640, 512))[..., None] * (0.2, 0.3, 0.35) + (205, 175, 160), 0, 255)
    snow = cv2.circle(snow.astype(np.uint8), (300, 200), 4, (20, 20, 220), -1)
    for picture in (park, grey(shades), snow, cv2.resize(park, (640, 512))):
        kind = recognise(picture, None)
        assert kind.sure and not kind.thermal
    assert not recognise(grey(cv2.resize(shades, (640, 512))), tagged_thermal=False).thermal
    assert not recognise(grey(cv2.resize(shades, (1000, 800))), None, size=(4000, 3200)).thermal


@pytest.mark.parametrize("colours", ["INFERNO", "HOT", "JET", "CIVIDIS"])  # the last is not among the known
def test_a_palette_is_undone(street, colours):
    painted = saved(cv2.applyColorMap(street[..., 0], getattr(cv2, f"COLORMAP_{colours}")))
    warmth = fit_palette(painted).palette.warmth(painted)
    assert np.corrcoef(warmth.ravel(), street[..., 0].ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    "paint",
    [
        grey,
        lambda warmth: grey(255 - warmth),
        lambda warmth: cv2.applyColorMap(warmth, cv2.COLORMAP_INFERNO),
        lambda warmth: cv2.applyColorMap(warmth, cv2.COLORMAP_JET),
    ],
)
def test_a_fawn_is_the_best_spot_in_any_palette(paint):
    sensor, picture = Sensors("warm-spot", FAWN).for_picture(saved(paint(exposed(kelvin()))), None)
    scores = sensor.score(picture, 0.1)
    assert np.abs(np.subtract(np.unravel_index(scores.argmax(), scores.shape), SPOT)).max() <= 1
    assert scores.max() == pytest.approx(spot_scores(exposed(kelvin())).max(), abs=0.4)


def test_a_negative_gives_the_opposite_evidence(street):
    assert white_hot_evidence(255 - street[..., 0]) == pytest.approx(
        -white_hot_evidence(street[..., 0]), abs=0.01
    )


def fawn_is_warm(sensors, picture, **origin):
    prepared = sensors.for_picture(picture, True, origin=Origin(**origin))[1]
    return prepared[SPOT][0] > np.median(prepared)


def test_each_flight_has_one_polarity_unless_it_plainly_has_both():
    white, black = grey(exposed(kelvin())), grey(255 - exposed(kelvin()))
    sensors = Sensors("warm-spot", FAWN)
    for taken_s, pictures in (
        (0, [white] * 9 + [black]),
        (900, [black] * 9 + [white]),
        (1800, [white, black] * 5),
    ):
        sensors.preview(Preview(picture, True, None, Origin("", taken_s)) for picture in pictures)
    read = [[fawn_is_warm(sensors, each, taken_s=s + 60) for each in (white, black)] for s in (0, 900, 1800)]
    assert read == [[True, False], [False, True], [True, True]]


@pytest.mark.parametrize("date", ["20210115", "20210119"])
def test_sunlit_streets_stay_white_hot(data, date):
    folder, sensors = data / "people/hit_uav/train", Sensors("person-thermal", PERSON)
    names = [
        row.split(",")[0] for row in (folder / "manifest.csv").read_text().split() if f",{date},0," in row
    ]
    pictures = [cv2.imread(str(folder / "images" / name)) for name in names[:: len(names) // 6]]
    sensors.preview(Preview(picture, None) for picture in pictures)
    assert all((sensors.for_picture(picture, None)[1] == picture).all() for picture in pictures)


def test_a_flight_that_does_not_show_its_polarity_scores_the_same_in_both(data):
    folder, scores = data / "people/hit_uav/train", []
    rows = [row for row in (folder / "manifest.csv").read_text().split() if ",20210119,0," in row]
    sunlit = [cv2.imread(str(folder / "images" / row.split(",")[0])) for row in rows[::4]]
    for pictures in (sunlit, [255 - picture for picture in sunlit]):
        sensors = Sensors("person-thermal", PERSON)
        sensors.preview(Preview(picture, None) for picture in pictures)
        read = [sensors.for_picture(picture, None) for picture in pictures]
        scores.append([sensor.score(picture, 0.07) for sensor, picture in read])
    told, picture = Sensors("person-thermal", PERSON, polarity="white-hot").for_picture(sunlit[0], None)
    rounding = 0.1  # of the scaled picture to bytes; scores span about 8
    assert np.allclose(*scores, atol=rounding)
    assert (scores[1][0] >= told.score(picture, 0.07) - rounding).all()


@pytest.mark.parametrize(
    ("flight", "width"), [("forest", 512), ("orchard", 512), ("sheffield", 512), ("caliterra", 683)]
)
def test_untagged_grey_frames_are_thermal_only_if_a_thermal_camera_took_them(data, flight, width):
    pictures, sensors = [], Sensors(default_detector(PERSON), PERSON)
    for path in sorted((data / "flights" / flight / "images").iterdir())[:4]:
        whole = cv2.cvtColor(decode(path.read_bytes(), 1000), cv2.COLOR_BGR2GRAY)
        pictures.append(
            grey(
                cv2.resize(whole[:, : len(whole) * width // 512], (width, 512), interpolation=cv2.INTER_AREA)
            )
        )
    sensors.preview(Preview(picture, None) for picture in pictures)
    kinds = {sensors.for_picture(picture, None)[0].name == "person-thermal" for picture in pictures}
    assert kinds == {flight in ("forest", "orchard")}


def test_a_frame_with_only_a_puddle_follows_its_flight_or_the_user():
    puddle, flight = grey(exposed(kelvin(-1.5))), Sensors("warm-spot", FAWN)
    flight.preview([Preview(grey(exposed(kelvin())), True)] * 5)
    for sensors in (flight, Sensors("warm-spot", FAWN, polarity="white-hot")):
        picture = sensors.for_picture(puddle, True)[1]
        assert picture[SPOT][0] < np.median(picture) - 15
    with pytest.raises(InputError, match="white-hot or black-hot"):
        Sensors("warm-spot", FAWN, polarity="hot")


def test_the_gain_drops_out_of_a_spots_score():
    usual = spot_scores(exposed(kelvin()))[SPOT]
    assert spot_scores(exposed(kelvin(), gain=12))[SPOT] == pytest.approx(usual, abs=0.06)
    assert spot_scores(exposed(kelvin(2.5)))[SPOT] == pytest.approx(usual - np.log(2), abs=0.08)


def test_of_two_spots_that_are_both_cut_off_at_white_the_warmer_scores_higher():
    frames = [exposed(kelvin(spot_k), gain=110) for spot_k in (2.5, 5.0)]
    assert frames[0][SPOT] == frames[1][SPOT] == 255
    assert spot_scores(frames[1])[SPOT] > spot_scores(frames[0])[SPOT] + 0.2


def test_lines_edges_and_large_patches_are_not_spots():
    scene = kelvin(3.0)
    scene[30:32] += 5
    scene[200:] += 5
    scene += cv2.GaussianBlur(cv2.circle(np.zeros(scene.shape), (60, 120), 10, 5, -1), (0, 0), 0.7)
    scores = spot_scores(exposed(scene))
    fawn = scores[SPOT]
    scores[90:110, 190:210] = 0
    assert scores[6:-6, 6:-6].max() < fawn - 1


def test_noise_is_measured_in_grey_levels():
    assert noise_of(exposed(kelvin(), gain=60).astype(np.float32)) == pytest.approx(3, rel=0.1)


def test_a_planted_body_follows_the_gain_and_fades_on_sun_warmed_ground():
    dawn, doubled, noon = (
        body_contrast(exposed(kelvin(0, texture_k), gain, 128).astype(np.float32)) / gain
        for texture_k, gain in ((0.1, 20), (0.1, 40), (3.0, 12))
    )
    assert dawn == pytest.approx(10, rel=0.15) and doubled == pytest.approx(dawn, rel=0.1)
    assert noon < dawn / 4


def test_planted_people_are_found_on_cold_ground_and_not_in_the_sun():
    shares = []
    for texture_k, gain in ((0.1, 15), (3.0, 12)):
        frame = grey(exposed(kelvin(0, texture_k), gain, 110))
        sensor, picture = Sensors("person-thermal", PERSON, polarity="white-hot").for_picture(frame, True)
        planted = np.concatenate(
            [sensor.inject(picture, 0.07, 0.07, np.random.default_rng(s)) for s in range(4)]
        )
        shares.append(np.mean(planted[:, 2] > sensor.detector.threshold))
    assert shares[0] > 0.4 and shares[1] < 0.15


def test_by_default_each_frame_gets_the_detector_for_its_kind(park, street):
    for target, names in (
        (PERSON, [default_detector(PERSON), "person-thermal"]),
        (FAWN, ["anomaly", "warm-spot"]),
    ):
        sensors = Sensors(default_detector(target), target)
        assert [sensors.for_picture(picture, None)[0].name for picture in (park, street)] == names


@pytest.mark.parametrize("name", ["person-thermal", "warm-spot", "person", "color:red"])
def test_a_detector_that_was_asked_for_refuses_the_other_kind(park, street, name):
    thermal = name in ("person-thermal", "warm-spot")
    with pytest.raises(PhotoError, match=f"{name} reads {'thermal' if thermal else 'colour'}"):
        Sensors(name, PERSON, asked=True).for_picture(park if thermal else street, None)


def test_blank_grass_in_a_coarse_jpeg_is_no_split_screen():
    grass = 128 + cv2.resize(np.random.default_rng(0).normal(0, 3, (64, 80)), (640, 512), interpolation=0)
    check_picture(grey(grass.round().astype(np.uint8)), may_be_soft=True)
    grass[:, 320:] += 40
    with pytest.raises(PhotoError, match="side by side"):
        check_picture(grey(grass.round().astype(np.uint8)), may_be_soft=True)


@pytest.mark.parametrize(("photos", "read_as"), [(15, "person+anomaly"), (1, "person-thermal")])
def test_a_frame_in_a_palettes_colours_is_a_photo_if_nearly_all_of_its_flight_are(photos, read_as):
    rng = np.random.default_rng(0)
    warmth = cv2.resize(rng.integers(0, 256, (6, 8), np.uint8), (400, 300), interpolation=cv2.INTER_CUBIC)
    lake = palettes()["jet"].paint(warmth)
    meadow = rng.normal((90, 120, 105), 9, lake.shape).astype(np.uint8)
    sensors = Sensors(default_detector(PERSON), PERSON)
    sensors.preview(Preview(picture, None) for picture in [lake, *[meadow] * photos])
    assert sensors.for_picture(lake, None)[0].name == read_as
