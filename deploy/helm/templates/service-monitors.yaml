{{- if .Values.serviceMonitor.enabled }}
{{- range $component := list "triton" "gateway" }}
{{- $part := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "siteblind.metadata" $part | nindent 2 }}
    {{- range $key, $value := $.Values.serviceMonitor.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "siteblind.selector" $part | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      relabelings:  # The job names that the alerts and the dashboard use.
        - {targetLabel: job, replacement: siteblind-{{ $component }}}
{{- end }}
{{- end }}
