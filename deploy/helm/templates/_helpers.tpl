{{/* Each takes the root context and a component's name, as a list. */}}
{{- define "siteblind.name" -}}
{{ printf "%s-%s" ((first .).Release.Name | trunc 43 | trimSuffix "-") (last .) }}
{{- end }}

{{- define "siteblind.selector" -}}
app.kubernetes.io/name: siteblind
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "siteblind.metadata" -}}
name: {{ include "siteblind.name" . }}
labels:
  {{- include "siteblind.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "siteblind.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "siteblind.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
