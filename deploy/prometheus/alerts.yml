groups:
  - name: siteblind-records
    rules:
      - record: siteblind:tiles:rate5m
        expr: sum(rate(nv_inference_count{model="backbone"}[5m]))

  - name: siteblind
    rules:
      - alert: SiteblindServerDown
        expr: up{job=~"siteblind-(triton|gateway)"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."

      - alert: SiteblindGatewayNotReady
        expr: siteblind_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gateway at {{ $labels.instance }} fails its check of {{ $labels.check }}."

      # Only while slides wait, as a quiet night is no fault.
      - alert: SiteblindThroughputFell
        expr: >-
          siteblind:tiles:rate5m < 0.5 * max_over_time(siteblind:tiles:rate5m[1d])
          and on () max(siteblind_queue_jobs{state="queued"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Slides are waiting, and tiles pass at under half of the last day's best rate.

      - alert: SiteblindQueueStuck
        expr: max(siteblind_queue_oldest_seconds) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A slide has been at one stage for over an hour. See `siteblind jobs` and the gateway's log.

      - alert: SiteblindJobsSetAside
        expr: max(siteblind_queue_jobs{state="set_aside"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Some slides have no report. See `siteblind jobs --status set_aside`.

      - alert: SiteblindSlidesFailing
        expr: >-
          sum by (site) (increase(siteblind_slides_total{outcome="failed"}[1h]))
          > 0.1 * sum by (site) (increase(siteblind_slides_total{outcome!="skipped"}[1h]))
          and sum by (site) (increase(siteblind_slides_total{outcome="failed"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the last hour's slides from {{ $labels.site }} failed."

      - alert: SiteblindUnfamiliarSlides
        expr: >-
          sum by (site) (increase(siteblind_unfamiliar_slides_total[1d]))
          > 0.25 * sum by (site) (increase(siteblind_slides_total{outcome="scored"}[1d]))
          and sum by (site) (increase(siteblind_slides_total{outcome="scored"}[1d])) >= 20
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the last day's slides from {{ $labels.site }} are unlike the training data."

      - alert: SiteblindSiteShifted
        expr: max by (site, model) (siteblind_site_shift) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The slides of {{ $labels.site }} have shifted as a whole; run `siteblind adapt` for that site."

      - alert: SiteblindScoresDrifted
        expr: >-
          abs(
          sum by (site, model, class) (increase(siteblind_slide_score_sum[1d]))
          / sum by (site, model, class) (increase(siteblind_slide_score_count[1d]))
          - sum by (site, model, class) (increase(siteblind_slide_score_sum[28d]))
          / sum by (site, model, class) (increase(siteblind_slide_score_count[28d]))
          ) > 0.15
          and sum by (site, model, class) (increase(siteblind_slide_score_count[1d])) >= 50
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The mean score for {{ $labels.class }} at {{ $labels.site }} has left its level of four weeks."

      # 8-bit engines are expected to fail the parity gate.
      - alert: SiteblindSlowEngine
        expr: >-
          max by (instance) (
          siteblind_engine{state="rejected", engine!~".*(fp8|int8)"}
          or siteblind_engine{state="serving", engine="onnxruntime-cpu"}
          or 0 * siteblind_engine{state="serving"}
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Triton at {{ $labels.instance }} serves on a slow engine, or rejected a fast one. See its log."

      - alert: SiteblindDiskFilling
        expr: siteblind_disk_free_bytes < 10e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway at {{ $labels.instance }} will refuse slides after 10 GB more."
