"""The model card: everything that serving must repeat from training."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from siteblind._util.documents import Document
from siteblind._util.files import short_digest
from siteblind.errors import ModelError, SiteblindError
from siteblind.model.choices import Colour, Stain
from siteblind.model.names import find_name


def _is_absent(value: object) -> bool:
    return value is None


class EncoderCard(Document):
    """Identifies the frozen encoder, including the hash of its weights."""

    name: str
    source: str
    weights_sha256: str
    licence: str
    input_px: PositiveInt
    width: PositiveInt
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = Field(None, exclude_if=_is_absent)
    """These are the mean and spread of RGB, on a scale of 0 to 1. Cards of 0.2.1 lack this and the following."""
    config_id: str | None = Field(None, exclude_if=_is_absent)
    """For an encoder outside the catalogue, this is a digest of all in its configuration that changes the features."""

    def describes(self, encoder: EncoderCard) -> bool:
        """Tell whether this is the same encoder, as far as this card states."""
        return self.model_dump().items() <= encoder.model_dump().items()


class Tiling(Document):
    """A tile is a square of `tile_px` pixels at `mpp` µm per pixel, resampled once to the encoder's input."""

    mpp: PositiveFloat
    tile_px: PositiveInt
    resampling: Literal["area"] = "area"
    colour: Colour = "as_stored"
    stain: Stain | None = None

    @property
    def side_um(self) -> float:
        return self.mpp * self.tile_px


def checked_tiling(mpp: float, tile_px: int, colour: Colour = "as_stored", stain: Stain | None = None) -> Tiling:
    if not (0.1 <= mpp <= 20 and 32 <= tile_px <= 4096):
        raise SiteblindError("`tile_mpp=` must lie between 0.1 and 20, and `tile_px=` between 32 and 4,096.")
    return Tiling(mpp=mpp, tile_px=tile_px, colour=colour, stain=stain)


type PoolingStatistic = Literal["mean_probability", "mean_logit", "top_tenth", "attention", "focus", "top_share"]


type ScoreKind = Literal["probability", "share"]
"""A slide's score for a class is the probability that the slide is of it, or else the share of its tissue that is."""
type Call = Literal["positive", "negative"]


class Pooling(Document):
    """A slide's probabilities are softmax(`scale` × statistic + `bias`), fitted on held-out patients."""

    statistic: PoolingStatistic
    scale: float
    bias: list[float]


class OperatingPoint(Document):
    """A slide is called positive when its probability of the positive class is at least `threshold`."""

    threshold: float
    sensitivity: float
    """The user asked for this sensitivity."""
    specificity: float
    """The held-out slides had this specificity at the threshold."""
    confidence: float | None = Field(None, exclude_if=_is_absent)
    """The sensitivity holds with this confidence. In format 2 it held only on average over training cohorts."""


class TissueRange(Document):
    """A slide with a number of tiles outside this range gets no call."""

    fewest: int
    most: int | None


class Familiarity(Document):
    """A slide is unfamiliar when its tiles' median distance from the training data exceeds `threshold`."""

    threshold: float
    false_alarm_rate: float
    """This share of new patients from the training hospitals is expected to be flagged."""


class HeldOut(Document):
    """Figures on patients who were left out. A figure is None if they were too few, or there were no labels."""

    patients: int
    site_auc_raw: float | None
    site_auc: float | None
    """This is the AUC of the strongest fresh probe, within each class and with the profiles on. Chance is 0.5."""
    disease_auc_raw: float | None
    disease_auc: float | None
    """This is the AUC of single tiles. Where the labels are slides', each tile counts under its slide's."""
    slide_auc: float | None = Field(None, exclude_if=_is_absent)
    """This is the AUC of all slides' out-of-fold scores. With tile labels, the slides are made up from the tiles."""
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict, exclude_if=lambda found: not found)
    """These are the 95% intervals of the disease figures."""
    missing: dict[str, str] = Field(default_factory=dict, exclude_if=lambda causes: not causes)
    """This says for each figure that is None why it is."""


class ProfileCard(Document):
    name: str
    patients: int
    adapted: bool
    """This is True for a hospital that joined after training."""


class TrainingCard(Document):
    method: str
    settings: dict[str, float | int]
    rows: int
    slides: int
    patients: int
    sites: int


class ModelIdentity(Document):
    """What every result says of the model that made it."""

    name: str
    id: str
    encoder: str | None
    licence: str | None
    notice: str


class ModelCard(Document):
    format_version: Literal[1, 2, 3] = 1
    """The default must stay, as the ids of models of format 1 depend on it."""
    name: str
    notice: str
    licence: str | None = None
    classes: list[str]
    """This is empty for a model that was trained without labels, which gives embeddings alone."""
    feature_width: PositiveInt
    embedding_width: PositiveInt
    adaptor_sha256: str
    encoder: EncoderCard | None
    """This is None if the features' encoder is unknown. Such a model cannot be served."""
    tiling: Tiling | None
    """This is None if the scale of the training patches is unknown. Such a model cannot be served."""
    labels: Literal["slide", "tile"] | None
    """The training labels described either slides or tiles. Only tile labels give areas a meaning."""
    pooling: Pooling | None
    familiarity: Familiarity
    training: TrainingCard
    held_out: HeldOut
    profiles: list[ProfileCard] = Field(default_factory=list, exclude_if=lambda profiles: not profiles)
    """The graph's `site` input counts these from 1, and is 0 for an unnamed hospital."""
    signature_width: PositiveInt | None = Field(None, exclude_if=_is_absent)
    prior_sha256: str | None = Field(None, exclude_if=_is_absent)
    patients_sha256: str | None = Field(None, exclude_if=_is_absent)
    stain: str | None = Field(None, exclude_if=_is_absent)
    """The model is for slides of this stain. Cards of 0.2.1 do not say, and then none is refused."""
    positive: str | None = Field(None, exclude_if=_is_absent)
    """This is the class to look for. With tile labels, a slide's probability of it answers whether there is any."""
    unplaced_pooling: Pooling | None = Field(None, exclude_if=_is_absent)
    """This stands in for a `pooling` that looks for a focus, if it is not known where the tiles lie."""
    operating_point: OperatingPoint | None = Field(None, exclude_if=_is_absent)
    tissue: TissueRange | None = Field(None, exclude_if=_is_absent)
    made_by: dict[str, str] = Field(default_factory=dict, exclude_if=lambda stated: not stated)
    """The training features' files said this of their extractor and tiling."""

    @property
    def has_attention(self) -> bool:
        return self.pooling is not None and self.pooling.statistic == "attention"

    @property
    def score_kind(self) -> ScoreKind:
        return "share" if self.labels == "tile" and not self.positive else "probability"

    @property
    def is_adapted(self) -> bool:
        return any(profile.adapted for profile in self.profiles)

    def profile_number(self, site: str | None, required: bool = True) -> int:
        """Return the number of a hospital's profile, however its name is spelled, or 0 for an unnamed hospital.

        One that the model lacks is refused if it is `required`, and otherwise counts as unnamed.
        """
        names = [profile.name for profile in self.profiles]
        if site and (found := find_name(site, names)):
            return names.index(found) + 1
        if site and required:
            known = f"{', '.join(names[:20]) or 'none'}{', ...' * (len(names) > 20)}"
            raise ModelError(
                f"Model {self.name} has no profile of {site} (it has {known}); "
                "make one with `siteblind adapt`, or name no site."
            )
        return 0

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(
            name=self.name,
            # Without defaults, a field added by a later release leaves the id of an older model as it was.
            id=short_digest(self.model_dump_json(exclude_defaults=True)),
            encoder=self.encoder.name if self.encoder else None,
            licence=self.licence,
            notice=self.notice,
        )
