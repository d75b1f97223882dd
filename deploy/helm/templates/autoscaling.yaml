{{- with .Values.triton.autoscaling }}
{{- if .enabled }}
{{- $name := include "siteblind.name" (list $ "triton") }}
{{- $series := printf `{model="backbone", namespace="%s", service="%s"}` $.Release.Namespace $name }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "siteblind.metadata" (list $ "triton") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:  # A replica takes minutes to start.
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 180}]
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: {{ .prometheusUrl | quote }}
        threshold: {{ .queueMilliseconds | quote }}
        query: >-
          sum(rate(nv_inference_queue_duration_us{{ $series }}[2m])) / 1000
          / clamp_min(sum(rate(nv_inference_request_success{{ $series }}[2m])), 0.001)
{{- end }}
{{- end }}
