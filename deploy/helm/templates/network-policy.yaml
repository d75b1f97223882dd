{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- range $component := list "triton" "gateway" }}
{{- $part := list $ $component }}
{{- $policy := $.Values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "siteblind.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "siteblind.selector" $part | nindent 6 }}
  # Triton may open no connection at all.
  policyTypes: [Ingress{{ if eq $component "triton" }}, Egress{{ end }}]
  ingress:
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $policy.monitoringNamespace | quote }}}
    {{- if eq $component "triton" }}
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {{- include "siteblind.selector" (list $ "gateway") | nindent 14 }}
        {{- with $policy.clientLabels }}
        - podSelector: {matchLabels: {{ toJson . }}}
        {{- end }}
    {{- else if $policy.pacsCidrs }}
    - ports: [{port: dicom}]
      from:
        {{- range $policy.pacsCidrs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
