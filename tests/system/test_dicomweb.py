"""Reading from Orthanc by DICOMweb, and the manners of other servers."""

import base64
import json
import pickle
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pydicom
import pytest
from pydicom.encaps import generate_frames

from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.config import Config, Pacs
from siteblind.gateway.intake.poller import PacsPoller, slide_series
from siteblind.gateway.jobs.planner import Decision
from siteblind.gateway.reports.delivery import deliver
from siteblind.gateway.reports.objects import result_objects
from siteblind.model.card import Tiling
from siteblind.slides.dicom.location import Scratch, WebSeries
from siteblind.slides.dicom.web_client import DicomWeb
from siteblind.slides.resampling import resample
from siteblind.slides.slide import open_slide
from tests.support.dicom import CODECS, SRGB, errors_in, write_dicom
from tests.support.results import made_up_result
from tests.support.services import LOGIN, Orthanc
from tests.support.slides import STARTER_MPP, glass, tiled, tissue


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


@pytest.fixture
def stored(orthanc, monkeypatch):
    monkeypatch.setenv("PACS_PASSWORD", LOGIN[1])

    def store(files):
        orthanc.put(files)
        first, pacs = pydicom.dcmread(files[0]), Pacs(**orthanc.web_settings()).web()
        headers = sorted(
            pacs.headers(first.StudyInstanceUID, first.SeriesInstanceUID), key=lambda each: -each.NumberOfFrames
        )
        return WebSeries(first.SeriesInstanceUID, first.StudyInstanceUID, pacs, tuple(headers))

    return store


KNOWN_TO_ORTHANC = [codec for codec in CODECS if codec != "htj2k"]


@pytest.mark.parametrize(("number", "codec"), list(enumerate(KNOWN_TO_ORTHANC)))
def test_frames_come_as_stored_in_every_encoding(stored, tmp_path, number, codec):
    files = write_dicom(tmp_path, tissue(3, 2), codec, series=f"1.3.{number}", parts=2, missing=[(5, 3)])
    series = stored(files)
    (_, from_pacs, _), (_, from_files, _) = tiled(series), tiled(tmp_path)
    assert from_pacs.keys() == from_files.keys()
    assert np.array_equal(list(from_pacs.values()), list(from_files.values()))
    with open_slide(series) as slide:
        assert slide.source.icc_profile() == SRGB


@pytest.fixture
def requests(monkeypatch):
    """The instance and the frame numbers of each request for frames."""
    made, frames = [], DicomWeb.frames
    monkeypatch.setattr(DicomWeb, "frames", lambda *call: made.append(call[3:5]) or frames(*call))
    return made


def pyramid(folder, pixels, series, codecs):
    height, width, _ = pixels.shape
    return [
        write_dicom(folder, resample(pixels, (width // step, height // step)), codec, (step * 0.25,) * 2, series)[0]
        for step, codec in codecs.items()
    ]


def test_only_the_level_and_frames_under_the_tissue_are_fetched(stored, tmp_path, requests):
    pixels = glass(4608, 1024)
    pixels[512:1024, 1024:2048] = tissue(2, 1, size=512)
    series = stored(pyramid(tmp_path, pixels, "1.4", dict.fromkeys([1, 2, 4], "jpeg")))
    assert len(tiled(series, Tiling(mpp=0.5, tile_px=256))[1]) == 2
    _, middle, coarse = (header.SOPInstanceUID for header in series.headers)
    assert requests == [(coarse, [1]), (coarse, list(range(1, 19))), (middle, [41, 42, 43, 44, 59, 60, 61, 62])]


@pytest.mark.parametrize(
    ("number", "fine", "coarse", "most_difference"),
    [
        (1, "jpeg2000", "jpeg", 0),
        (2, "jpeg-rgb", "raw", 0),
        (3, "raw", "jpeg-rgb", 4),
        (4, "jpeg2000-ycbcr", "jpeg", 0),
    ],
)
def test_levels_in_different_encodings_give_the_tiles_of_their_files(
    stored, tmp_path, number, fine, coarse, most_difference
):
    """A level that is wrongly presumed to be JPEG is halved before it is resampled, as a JPEG would be."""
    series = stored(pyramid(tmp_path, tissue(3, 2, size=512), f"1.41.{number}", {1: fine, 4: coarse}))
    from_pacs, from_files = (tiled(each, Tiling(mpp=0.5, tile_px=256))[1] for each in (series, tmp_path))
    assert len(from_pacs) == 6
    assert from_pacs.keys() == from_files.keys()
    assert np.abs(np.subtract(list(from_pacs.values()), list(from_files.values()), dtype=int)).mean() <= most_difference


def test_tiles_read_out_of_turn_to_learn_a_pens_colour_cost_no_further_request(stored, tmp_path, monkeypatch, requests):
    pixels = tissue(4, 8, size=512)
    pixels[-512:, -512:] = 30, 130, 70
    series = stored(pyramid(tmp_path, pixels, "1.61", {1: "jpeg", 2: "jpeg"}))
    for name, value in {"LIST_CHARACTERS": 200, "KEPT_BYTES": 1_000_000}.items():
        monkeypatch.setattr(f"siteblind.slides.dicom.web_frames.{name}", value)
    monkeypatch.setattr("siteblind._util.concurrency.usable_cores", lambda: 1)
    assert len(tiled(series, Tiling(mpp=0.25, tile_px=512))[1]) == 31
    first, *others = (numbers for instance, numbers in requests if instance == series.headers[0].SOPInstanceUID)
    assert {1, 512} <= set(first)
    assert sum(map(len, [first, *others])) == 512 + 16


@pytest.mark.parametrize(
    ("number", "waited_s", "least_free_bytes", "spoil", "is_copied"),
    [
        (1, 1, 0, None, True),
        (2, 0.01, 0, None, False),
        (3, 1, 1e18, None, False),
        (4, 1, 0, lambda reply: reply[:-9000], False),
        (5, 1, 0, lambda reply: b"<html>", False),
        (6, 1, 0, lambda reply: reply.replace(b"10008.1.2.4.50", b"10008.1.2.4.90"), False),
    ],
    ids=["slow to begin", "quick to begin", "full disk", "cut short", "no instance", "encoded anew"],
)
def test_a_level_is_copied_whole_only_if_each_request_has_a_long_wait(
    stored, tmp_path, monkeypatch, requests, number, waited_s, least_free_bytes, spoil, is_copied
):
    series = stored(pyramid(tmp_path / "slide", tissue(4, 8, size=512), f"1.62.{number}", {1: "jpeg", 2: "jpeg"}))
    frames, instance, tiling = DicomWeb.frames, DicomWeb.instance, Tiling(mpp=0.25, tile_px=512)
    monkeypatch.setattr(DicomWeb, "frames", lambda *call: frames(*call)._replace(waited_s=waited_s, received_s=0.1))
    if spoil:
        monkeypatch.setattr(DicomWeb, "instance", lambda *call: (spoil(each) for each in [b"".join(instance(*call))]))
    monkeypatch.setattr("siteblind.slides.dicom.web_frames.LIST_CHARACTERS", 200)
    (scratch := tmp_path / "scratch").mkdir()
    from_pacs = tiled(replace(series, scratch=Scratch(scratch, least_free_bytes)), tiling)[1]
    assert np.array_equal(list(from_pacs.values()), list(tiled(tmp_path / "slide", tiling)[1].values()))
    fetched = {each for uid, numbers in requests if uid == series.headers[0].SOPInstanceUID for each in numbers}
    assert (len(fetched) < 512, list(scratch.iterdir())) == (is_copied, [])


def test_an_outage_in_the_middle_is_not_taken_for_damage(stored, tmp_path, monkeypatch):
    series = stored(write_dicom(tmp_path, tissue(2, 2), "jpeg", (STARTER_MPP,) * 2, "1.5"))
    with answering(lambda request: (503, [])) as url:
        monkeypatch.setattr(DicomWeb, "frames", lambda *call: next(slide_series(DicomWeb(url), {})))
        with pytest.raises(PacsOutageError):
            tiled(series)


@contextmanager
def answering(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.send_header(
                "Content-Type", "multipart/related; boundary=cut" if isinstance(body, bytes) else "text/json"
            )
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/web"
        server.shutdown()


@pytest.mark.parametrize("heeds_offset", [True, False])
def test_short_pages_and_a_busy_server_with_a_bearer_token(monkeypatch, heeds_offset):
    rows = [{"0020000D": {"Value": ["1.2"]}, "0020000E": {"Value": [f"1.2.{number}"]}} for number in range(7)]
    tokens = []

    def answer(request):
        tokens.append(request.headers["Authorization"])
        offset = int(parse_qs(urlsplit(request.path).query)["offset"][0])
        return (503, []) if len(tokens) == 2 else (200, rows[offset : offset + 3] if heeds_offset else rows)

    monkeypatch.setenv("TOKEN", "secret")
    with answering(answer) as url, answering(lambda request: (500, [])) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        pacs = Pacs(url=url, token_env="TOKEN").web()
        assert [entry.uid for entry in slide_series(pacs, {})] == [f"1.2.{number}" for number in range(7)]
    assert set(tokens) == {"Bearer secret"}
    assert "secret" not in repr(pacs)


def test_a_list_of_frames_too_long_for_a_proxy_is_halved_and_stays_so():
    lengths = []

    def answer(request):
        lengths.append(len(numbers := request.path.rpartition("/")[2].split(",")))
        parts = "".join(f"\r\n--cut\r\nContent-Type: image/jpeg\r\n\r\n{number}" for number in numbers)
        return (414, []) if len(numbers) > 40 else (200, f"{parts}\r\n--cut--".encode())

    with answering(answer) as url:
        frames = DicomWeb(url).frames("1", "2", "3", list(range(1, 101))).frames
    assert (list(map(int, frames)), lengths) == (list(range(1, 101)), [100, 50, 25, 25, 25, 25])


@pytest.mark.parametrize(
    ("body", "frames"),
    [
        (b"--cut\r\nA: b\r\n\r\n1\r\n\r\n\r\n--cut\r\n\r\n2\r\n--cut--\r\n", [b"1\r\n\r\n", b"2"]),
        (b"preamble\r\n--cut \r\nA: b\r\n\r\n1\r\n--cut\r\nA: b\r\n\r\n2\r\n--cut--\r\nepilogue", [b"1", b"2"]),
        (b"--cut\r\nA: b\r\n\r\n1\r\n--cut\r\nA: b\r\n\r\nbroken of", None),
        (b"<html>", None),
    ],
)
def test_only_whole_parts_of_a_reply_are_frames(body, frames):
    with answering(lambda request: (200, body)) as url, nullcontext() if frames else pytest.raises(PacsError):
        assert DicomWeb(url).frames("1", "2", "3", [1, 2]).frames == frames


@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_job_takes_the_headers_that_it_was_planned_from_unless_the_patient_has_changed(
    tmp_path, monkeypatch, is_corrected
):
    monkeypatch.setenv("PACS_PASSWORD", LOGIN[1])
    (file,), fetched, headers = write_dicom(tmp_path, glass(9, 9), PatientID="first"), [], DicomWeb.headers
    monkeypatch.setattr(DicomWeb, "headers", lambda *call: fetched.append(call) or headers(*call))
    planner = SimpleNamespace(model_ids=lambda: {"main": "1"}, consider=lambda seen: seen.headers() and Decision.QUEUED)
    with Orthanc(tmp_path) as orthanc:
        held = orthanc.put([file])
        config = Config(state=tmp_path, pacs={"main": Pacs(**orthanc.web_settings(poll_s=1))})
        (poller := PacsPoller(config, "main", SimpleNamespace(unfinished=dict), planner)).poll()
        if is_corrected:
            orthanc.call("DELETE", f"/series/{held}")
            orthanc.put(write_dicom(tmp_path, glass(9, 9), PatientID="second"))
        assert poller.headers("1.2.3.2", "1.2.3")[0].PatientID == ("second" if is_corrected else "first")
    assert len(fetched) == 1 + is_corrected


def refusal(reason):
    return {"00081198": {"Value": [{"00081197": {"Value": [reason]}}]}}


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((302, b"<html>"), PacsOutageError),
        ((200, b"<html>"), PacsError),
        ((200, {}), PacsOutageError),
        ((202, refusal(0x0122)), PacsError),
        ((409, refusal(0xA700)), PacsOutageError),
        ((409, refusal(0xB00F)), PacsError),
        ((409, refusal(0xB00E)), PacsError),
        ((200, {"00081199": {"Value": [{"00081155": {"Value": ["1.2.999"]}}]}}), PacsOutageError),
        ((424, {}), PacsOutageError),
    ],
)
def test_an_object_counts_as_stored_only_if_the_pacs_says_so(tmp_path, reply, error):
    dataset = pydicom.dcmread(*write_dicom(tmp_path, glass(9, 9)))
    with (
        answering(lambda request: reply if request.command == "POST" else (200, [])) as url,
        pytest.raises(PacsError) as caught,
    ):
        deliver([dataset], Pacs(url=url), "SITEBLIND")
    assert caught.type is error


@pytest.mark.parametrize(("status", "is_outage"), [(401, True), (404, False), (500, False)])
def test_an_error_repeats_nothing_that_the_pacs_said(status, is_outage):
    with answering(lambda request: (status, "Doe^Jane")) as url, pytest.raises(PacsError, match=str(status)) as caught:
        list(slide_series(DicomWeb(url), {}))
    assert (isinstance(caught.value, PacsOutageError), "Doe" in str(caught.value)) == (is_outage, False)


def test_an_object_that_an_earlier_try_stored_counts_once_a_search_finds_it(tmp_path):
    dataset, asked = pydicom.dcmread(*write_dicom(tmp_path, glass(9, 9))), []

    def answer(request):
        asked.append(request.command)
        found = [{"00080018": {"Value": [dataset.SOPInstanceUID]}}]
        return (409, refusal(0xB00E)) if request.command == "POST" else (200, found)

    with answering(answer) as url:
        deliver([dataset], Pacs(url=url), "SITEBLIND")
    assert asked == ["POST", "GET"]


@pytest.mark.parametrize(
    ("number", "encoding", "name", "description", "kept"),
    [
        (
            1,
            "ISO_IR 144",
            "Константинопольский^Александр^Владимирович",
            "Гистологическое исследование биоптата молочной железы",
            53,
        ),
        (2, "ISO_IR 192", "山田^太郎", "病理" * 20, 21),
        (3, "ISO_IR 101", "Żółć^Łukasz", "Wycinek", 7),
    ],
)
def test_names_in_any_script_survive_dicomweb(stored, tmp_path, number, encoding, name, description, kept):
    about = {"SpecificCharacterSet": encoding, "PatientName": name, "StudyDescription": description}
    (file,) = write_dicom(
        tmp_path, glass(1000, 500), mpp=(0.5, 0.5), series=f"1.6.{number}", PatientID=str(number), **about
    )
    for header in (stored([file]).headers[0], pydicom.dcmread(file, stop_before_pixels=True)):
        for dataset in result_objects(header, made_up_result(), {"report", "heatmap", "picture"})[1].values():
            dataset.save_as(tmp_path / "object.dcm", enforce_file_format=True)
            written = pydicom.dcmread(tmp_path / "object.dcm")
            assert (written.PatientName, written.StudyDescription) == (name, description[:kept])
            assert errors_in(tmp_path / "object.dcm") == []


@pytest.mark.parametrize("codec", ["jpeg", "htj2k"])
def test_an_archive_as_azures_statement_describes_it(tmp_path, codec):
    """Frames come only as octet streams, and the metadata has no binary values."""
    dataset = pydicom.dcmread(file := write_dicom(tmp_path, tissue(3, 2), codec)[0])
    frames, metadata = list(generate_frames(dataset.PixelData, number_of_frames=24)), dataset.to_json_dict()
    del metadata["7FE00010"], metadata["00480105"]["Value"][0]["00282000"]

    def answer(request):
        if request.path.endswith("/metadata"):
            return 200, [metadata]
        kind = "octet-stream" if "/frames/" in request.path else "dicom"
        if request.headers["Accept"] != f'multipart/related; type="application/{kind}"; transfer-syntax=*':
            return 406, []
        numbers = request.path.rpartition("/frames/")[2].split(",")
        parts = [file.read_bytes()] if kind == "dicom" else [frames[int(number) - 1] for number in numbers]
        start = f"\r\n--cut\r\nContent-Type: application/{kind}; transfer-syntax={CODECS[codec][0]}\r\n\r\n".encode()
        return 200, b"".join(start + part for part in parts) + b"\r\n--cut--"

    with answering(answer) as url:
        series = WebSeries("1.2.3", "1.2.3.2", pacs := DicomWeb(url), tuple(pacs.headers("1.2.3.2", "1.2.3")))
        assert np.array_equal(*(list(tiled(each)[1].values()) for each in (series, file)))
        with open_slide(series) as slide:
            assert slide.source.icc_profile() == SRGB


@pytest.mark.parametrize(("codec", "kind"), [("jpeg", "jpeg"), ("jpeg2000", "jp2"), ("jpeg-ls", "jls")])
def test_an_archive_that_states_no_syntax_and_gives_empty_text_for_numbers(tmp_path, codec, kind):
    dataset = pydicom.dcmread(file := write_dicom(tmp_path, tissue(3, 2), codec)[0])
    frames, metadata = list(generate_frames(dataset.PixelData, number_of_frames=24)), dataset.to_json_dict()
    metadata |= {
        "7FE00010": {"vr": "OB"},
        "00101030": {"vr": "DS", "Value": [""]},
        "00200011": {"vr": "IS", "Value": [""]},
    }

    def answer(request):
        if request.path.endswith("/metadata"):
            return 200, [metadata]
        parts = [frames[int(number) - 1] for number in request.path.rpartition("/frames/")[2].split(",")]
        start = f"\r\n--cut\r\nContent-Type: image/{kind}\r\n\r\n".encode()
        return 200, b"".join(start + part for part in parts) + b"\r\n--cut--"

    with answering(answer) as url:
        series = WebSeries("1.2.3", "1.2.3.2", pacs := DicomWeb(url), tuple(pacs.headers("1.2.3.2", "1.2.3")))
        assert np.array_equal(*(list(tiled(each)[1].values()) for each in (series, file)))


def test_an_oauth_token_is_kept_until_it_expires_or_is_refused(monkeypatch):
    issued, used, lifetimes = [], [], iter([1, 3600, 3600])

    def authority(request):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'gateway:secret').decode()}":
            return 401, {"error": "invalid_client"}
        issued.append(parse_qs(request.body.decode()))
        return 200, {"access_token": f"t{len(issued)}", "token_type": "Bearer", "expires_in": next(lifetimes)}

    def archive(request):
        used.append(request.headers["Authorization"])
        return (401 if len(used) == 4 else 200), []

    with answering(authority) as token_url, answering(archive) as url:
        pacs = Pacs(
            url=url, oauth={"token_url": token_url, "client_id": "gateway", "client_secret_env": "S", "scope": "dicom"}
        )
        monkeypatch.setenv("S", "secret")
        for number in range(5):
            with pytest.raises(PacsOutageError) if number == 3 else nullcontext():
                list(slide_series(pickle.loads(pickle.dumps(pacs.web())), {}))
        assert "secret" not in repr(pacs.web())
        monkeypatch.setenv("S", "wrong")
        with pytest.raises(PacsOutageError, match="refused the client"):
            list(slide_series(pacs.web(), {}))
    assert used == [f"Bearer t{number}" for number in (1, 2, 2, 2, 3)]
    assert issued[0] == {"grant_type": ["client_credentials"], "scope": ["dicom"]}
