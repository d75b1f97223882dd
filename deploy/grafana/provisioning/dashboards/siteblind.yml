apiVersion: 1
providers:
  - {name: siteblind, type: file, options: {path: /etc/grafana/dashboards}}
