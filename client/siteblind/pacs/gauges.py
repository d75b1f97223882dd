"""The metrics that only a gateway has."""

from prometheus_client import Counter, Gauge

INSTANCES = Counter("siteblind_instances", "Instances offered by C-STORE", ["outcome"])
JOBS = Gauge("siteblind_queue_jobs", "Slides that are not finished, over all workers", ["state"])
OLDEST = Gauge("siteblind_queue_oldest_seconds", "Age of the oldest slide that is due and not finished")
FREE = Gauge("siteblind_disk_free_bytes", "Room in the state folder before instances are refused")
READY = Gauge("siteblind_ready", "1 for each readiness check that passes", ["check"])
