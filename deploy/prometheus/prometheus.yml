# The targets are those of compose.yaml. Elsewhere, change them and keep the job names, which the alerts use.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: siteblind-triton
    static_configs:
      - targets: ["triton:8002"]
  - job_name: siteblind-gateway
    static_configs:
      - targets: ["gateway:8003"]
  # List the machines that run `score` or `embed` with --metrics-port. No alert fires when those are not running.
  - job_name: siteblind-cohort
    static_configs:
      - targets: []
