from .cohort.features import open_features as open_features
from .estimator import SiteBlind as SiteBlind
from .export.repository import cached_repository as cached_repository
from .export.repository import export_repository as export_repository
