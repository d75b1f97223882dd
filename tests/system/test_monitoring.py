"""The alerts and the dashboard, against real Prometheus and a live run."""

import json
import math
import re
import subprocess
import time

import yaml

from tests.support.dicom import write_dicom
from tests.support.programs import PROGRAM, ROOT, free_port, need_program, wait_until
from tests.support.services import HTTP, Gateway, Orthanc, Service, Triton, metric, storescu
from tests.support.slides import tissue

PROMETHEUS = ROOT / "deploy/prometheus"
RULES = [rule for group in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"] for rule in group["rules"]]


def test_promtool_accepts_the_config_and_every_alert_has_a_passing_test():
    need_program("promtool")
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run(["promtool", *arguments], cwd=PROMETHEUS, check=True)
    cases = [
        case
        for test in yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in RULES[1:]}


def queries():
    """An alert's comparisons are made to give 0 or 1, where they would give nothing while all is well."""
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    drawn = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    drawn = [re.sub(r"\$(site|class)", ".+", query).replace("$__rate_interval", "5m") for query in drawn]
    alerts = [re.sub(r" (==|>=|>|<) ", r" \1 bool ", rule["expr"]) for rule in RULES]
    return [query for query in drawn + alerts if "nv_gpu_" not in query]


def prometheus(folder, ports):
    need_program("prometheus")
    config, port = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text()), free_port()
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name']]}"]}]
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    return Service(["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"], port, folder / "prometheus.log")


def test_every_dashboard_and_alert_query_returns_data(idle, long_slide, tmp_path):
    def has_data(query):
        reply = HTTP.get(f"http://127.0.0.1:{server.port}/api/v1/query", params={"query": query})
        return reply.ok and any(math.isfinite(float(row["value"][1])) for row in reply.json()["data"]["result"])

    with Orthanc(tmp_path) as orthanc, Triton(idle, tmp_path) as triton:
        options = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", triton.address]
        gateway, cohort_port = Gateway(tmp_path, {}, *options), free_port()
        ports = {"siteblind-triton": triton.metrics_port, "siteblind-gateway": gateway.metrics_port}
        with prometheus(tmp_path, {**ports, "siteblind-cohort": cohort_port}) as server, gateway:
            for count, series in enumerate(("1.2.1", "1.2.2"), 1):
                storescu(orthanc.gateway_port, write_dicom(tmp_path, tissue(2, 1), series=series))
                gateway.finished(series)
                wait_until(lambda count=count: has_data(f"siteblind_slide_score_count == {count}"), 30)
            assert metric(gateway.metrics_port, "siteblind_tiles", outcome="scored") == triton.tiles() == 4
            deadline = time.monotonic() + 20
            while (empty := [query for query in queries() if not has_data(query)]) and time.monotonic() < deadline:
                time.sleep(0.5)
            assert empty == []

            for number in range(50):
                (copy := tmp_path / f"cohort/{number}.svs").parent.mkdir(exist_ok=True)
                copy.hardlink_to(long_slide)
            score = [PROGRAM, "score", copy.parent, "--out", tmp_path / "out", "--server", triton.address]
            with Service([*score, "--metrics-port", cohort_port], cohort_port, tmp_path / "score.log"):
                wait_until(lambda: has_data('siteblind_slides_total{site="cohort", outcome="scored"} > 0'), 60)
