# promtool test rules alerts.test.yml. Each case has a healthy series beside the one that should fire.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a server that is down, and a cohort run that has merely ended
    interval: 1m
    input_series:
      - {series: 'up{job="siteblind-triton", instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="siteblind-gateway", instance="b"}', values: 1x25}
      - {series: 'up{job="siteblind-cohort", instance="c"}', values: 0x25}
      - {series: 'siteblind_ready{instance="b", check="model skin"}', values: 1x4 0x20}
      - {series: 'siteblind_ready{instance="b", check="disk"}', values: 1x25}
    alert_rule_test:
      - {alertname: SiteblindServerDown, eval_time: 5m, exp_alerts: []}
      - alertname: SiteblindServerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: siteblind-triton, instance: a}
            exp_annotations: {summary: siteblind-triton at a does not answer.}
      - alertname: SiteblindGatewayNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: b, check: model skin}
            exp_annotations: {summary: The gateway at b fails its check of model skin.}

  - name: throughput falls, first with nothing to do and then with a backlog
    interval: 1m
    input_series:
      - {series: 'nv_inference_count{model="backbone"}', values: 0+6000x30 180000+600x90}
      - {series: 'siteblind_queue_jobs{state="queued"}', values: 9x30 0x40 9x50}
    alert_rule_test:
      - {alertname: SiteblindThroughputFell, eval_time: 30m, exp_alerts: []}
      - {alertname: SiteblindThroughputFell, eval_time: 70m, exp_alerts: []}
      - alertname: SiteblindThroughputFell
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Slides are waiting, and tiles pass at under half of the last day's best rate."}

  - name: a queue that is stuck, and a disk that fills
    interval: 1m
    input_series:
      - {series: siteblind_queue_oldest_seconds, values: 0+60x80}
      - {series: 'siteblind_queue_jobs{state="set_aside"}', values: 0x60 1x20}
      - {series: 'siteblind_disk_free_bytes{instance="a"}', values: 70000000000-1000000000x70 0x10}
    alert_rule_test:
      - {alertname: SiteblindQueueStuck, eval_time: 55m, exp_alerts: []}
      - {alertname: SiteblindJobsSetAside, eval_time: 55m, exp_alerts: []}
      - {alertname: SiteblindDiskFilling, eval_time: 55m, exp_alerts: []}
      - alertname: SiteblindQueueStuck
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A slide has been at one stage for over an hour. See `siteblind jobs` and the gateway's log.
      - alertname: SiteblindJobsSetAside
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Some slides have no report. See `siteblind jobs --status set_aside`.}
      - alertname: SiteblindDiskFilling
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The gateway at a will refuse slides after 10 GB more.}

  - name: failures and unfamiliar slides at one site; a busy site with a few, and a quiet one with one
    interval: 5m
    input_series:
      - {series: 'siteblind_slides_total{site="north", outcome="scored"}', values: 0+4x24}
      - {series: 'siteblind_slides_total{site="north", outcome="failed"}', values: 0+1x24}
      - {series: 'siteblind_unfamiliar_slides_total{site="north"}', values: 0+2x24}
      - {series: 'siteblind_slides_total{site="busy", outcome="scored"}', values: 0+40x24}
      - {series: 'siteblind_slides_total{site="busy", outcome="failed"}', values: 0+1x24}
      - {series: 'siteblind_unfamiliar_slides_total{site="busy"}', values: 0+2x24}
      - {series: 'siteblind_slides_total{site="quiet", outcome="scored"}', values: 0x18 1x6}
      - {series: 'siteblind_slides_total{site="quiet", outcome="failed"}', values: 0x18 1x6}
      - {series: 'siteblind_unfamiliar_slides_total{site="quiet"}', values: 0x18 1x6}
    alert_rule_test:
      - alertname: SiteblindSlidesFailing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, site: north}
            exp_annotations: {summary: Over a tenth of the last hour's slides from north failed.}
      - alertname: SiteblindUnfamiliarSlides
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, site: north}
            exp_annotations: {summary: Over a quarter of the last day's slides from north are unlike the training data.}

  - name: one of two sites is shifted
    interval: 5m
    input_series:
      - {series: 'siteblind_site_shift{site="north", model="m"}', values: 1.5x24}
      - {series: 'siteblind_site_shift{site="south", model="m"}', values: 0.4x24}
    alert_rule_test:
      - alertname: SiteblindSiteShifted
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, site: north, model: m}
            exp_annotations: {summary: "The slides of north have shifted as a whole; run `siteblind adapt` for that site."}

  - name: the mean score moves from 0.2 to 0.6 at one site
    interval: 1h
    input_series:
      - {series: 'siteblind_slide_score_sum{site="north", model="m", class="cancer"}', values: 0+2x96 198+6x24}
      - {series: 'siteblind_slide_score_count{site="north", model="m", class="cancer"}', values: 0+10x121}
      - {series: 'siteblind_slide_score_sum{site="south", model="m", class="cancer"}', values: 0+6x121}
      - {series: 'siteblind_slide_score_count{site="south", model="m", class="cancer"}', values: 0+10x121}
    alert_rule_test:
      - {alertname: SiteblindScoresDrifted, eval_time: 96h, exp_alerts: []}
      - alertname: SiteblindScoresDrifted
        eval_time: 120h
        exp_alerts:
          - exp_labels: {severity: warning, site: north, model: m, class: cancer}
            exp_annotations: {summary: The mean score for cancer at north has left its level of four weeks.}

  - name: a GPU server that fell back, and one that only rejected fp8
    interval: 1m
    input_series:
      - {series: 'siteblind_engine{instance="a", state="serving", engine="openvino-fp32"}', values: 1x20}
      - {series: 'siteblind_engine{instance="a", state="rejected", engine="tensorrt-fp16"}', values: 1x20}
      - {series: 'siteblind_engine{instance="b", state="serving", engine="tensorrt-fp16"}', values: 1x20}
      - {series: 'siteblind_engine{instance="b", state="rejected", engine="pytorch-fp8"}', values: 1x20}
    alert_rule_test:
      - alertname: SiteblindSlowEngine
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Triton at a serves on a slow engine, or rejected a fast one. See its log."}
