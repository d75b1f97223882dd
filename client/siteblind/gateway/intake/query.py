"""Finds and fetches slides with C-FIND, and C-MOVE or C-GET, for a PACS without DICOMweb."""

from collections.abc import Iterator
from typing import Any

from pydicom import Dataset
from pynetdicom import build_context, build_role
from pynetdicom.association import Association

from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.association import accepts, associated
from siteblind.gateway.config import Config
from siteblind.gateway.intake.listing import PATIENT_KEYS, SeriesEntry, patient_digest, study_filters
from siteblind.gateway.intake.receiver import SYNTAXES
from siteblind.gateway.reports.delivery import plain_contexts
from siteblind.slides.dicom.series import WHOLE_SLIDE

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
"""These are the study root's models."""
PENDING, UNKNOWN_DESTINATION = (0xFF00, 0xFF01), 0xA801
TRANSFER_S = 1800
"""A PACS says nothing while it moves one instance, which can be many gigabytes."""


class QueryClient:
    """`handlers` take the instances that come by C-GET."""

    def __init__(self, config: Config, name: str, handlers: list[Any]) -> None:
        self._pacs, self._title, self._handlers = config.pacs[name], config.dicom.ae_title, handlers
        self.model = MOVE if (self._pacs.retrieve or ("move" if config.dicom.port else "get")) == "move" else GET
        self._known: dict[tuple[str, str, object], list[SeriesEntry]] = {}

    def slide_series(self, study: str = "") -> list[SeriesEntry]:
        """Search study by study, as the standard requires. One that has not changed is not searched again."""
        keys = {"StudyInstanceUID": study, "ModalitiesInStudy": "SM", "NumberOfStudyRelatedInstances": None}
        keys |= dict.fromkeys(PATIENT_KEYS) | ({} if study else study_filters(self._pacs))
        with associated(self._pacs, self._title, plain_contexts([FIND])) as association:
            known = {}
            for row in list(_find(association, "STUDY", keys)):
                uid, count = str(row.get("StudyInstanceUID")), row.get("NumberOfStudyRelatedInstances")
                key = uid, patient_digest(uid, map(row.get, PATIENT_KEYS)), count
                known[key] = self._known[key] if count and key in self._known else _series_of(association, *key[:2])
        self._known = self._known if study else known
        return [entry for entries in known.values() for entry in entries]

    def retrieve(self, study: str, series: str) -> None:
        """Return once all instances of the series are in the inbox."""
        wanted = _identifier("SERIES", {"StudyInstanceUID": study, "SeriesInstanceUID": series})
        contexts, options = plain_contexts([self.model]), {}
        if self.model == GET:  # Each encoding gets a context of its own, so that the PACS can send what it has stored.
            contexts += [build_context(WHOLE_SLIDE, syntax) for syntax in SYNTAXES]
            options = {"ext_neg": [build_role(WHOLE_SLIDE, scp_role=True)], "evt_handlers": self._handlers}
        with associated(self._pacs, self._title, contexts, TRANSFER_S, **options) as association:
            require_service(association, self.model)
            if self.model == GET:
                *_, (last, _) = association.send_c_get(wanted, GET)
            else:
                *_, (last, _) = association.send_c_move(wanted, self._title, MOVE)
        if last.get("Status") == UNKNOWN_DESTINATION:
            raise PacsOutageError(f"The PACS does not know where {self._title} is; register its host and port there.")
        _require_success(last, "send the series")


def require_service(association: Association, model: str) -> None:
    if not accepts(association, model):
        name = {FIND: "C-FIND", MOVE: "C-MOVE", GET: "C-GET"}[model]
        raise PacsError(f"The PACS does not offer {name} to the gateway; allow it there, or change `retrieve`.")


def _series_of(association: Association, study: str, patient: str) -> list[SeriesEntry]:
    keys = {
        "StudyInstanceUID": study,
        "Modality": "SM",
        "SeriesInstanceUID": "",
        "NumberOfSeriesRelatedInstances": None,
    }
    return [
        SeriesEntry(study, str(row.get("SeriesInstanceUID")), row.get("NumberOfSeriesRelatedInstances"), patient)
        for row in _find(association, "SERIES", keys)
    ]


def _find(association: Association, level: str, keys: dict[str, Any]) -> Iterator[Dataset]:
    require_service(association, FIND)
    for status, row in association.send_c_find(_identifier(level, keys), FIND):
        if status.get("Status") not in PENDING:
            _require_success(status, "search")
        elif row:
            yield row


def _identifier(level: str, keys: dict[str, Any]) -> Any:
    identifier: Any = Dataset()
    identifier.update({"QueryRetrieveLevel": level, **keys})
    return identifier


def _require_success(status: Dataset, action: str) -> None:
    if (code := status.get("Status")) is None:
        raise PacsOutageError(f"The PACS broke off when asked to {action}; check that it allows the gateway that.")
    if code:
        raise PacsError(f"The PACS could not {action} (status {code:04X}); see its log.")
