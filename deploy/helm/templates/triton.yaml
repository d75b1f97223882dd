{{- $triton := list . "triton" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "siteblind.metadata" $triton | nindent 2 }}
spec:
  {{- if not .Values.triton.autoscaling.enabled }}
  replicas: {{ .Values.triton.replicas }}
  {{- end }}
  progressDeadlineSeconds: 2400
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "siteblind.selector" $triton | nindent 6 }}
  template:
    metadata:
      labels: {{- include "siteblind.selector" $triton | nindent 8 }}
    spec:
      {{- include "siteblind.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 45
      nodeSelector: {{ toJson .Values.triton.nodeSelector }}
      tolerations: {{ toJson .Values.triton.tolerations }}
      containers:
        - name: triton
          image: {{ .Values.triton.image | quote }}
          {{- include "siteblind.container" . | nindent 10 }}
          args:
            - serve
            - /models
            - --host=0.0.0.0
            - {{ printf "--engine=%s" .Values.triton.engine | quote }}
            {{- if .Values.tls.insecure }}
            - --insecure
            {{- else }}
            - --tls-cert=/etc/siteblind/tls/tls.crt
            - --tls-key=/etc/siteblind/tls/tls.key
            - --tls-client-ca=/etc/siteblind/tls/ca.crt
            {{- end }}
          {{- if get (.Values.triton.resources.limits | default dict) "nvidia.com/gpu" }}
          env: [{name: SITEBLIND_NEEDS_GPU, value: "1"}]
          {{- end }}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # Triton opens its ports once the engines have been tried and the model is warm, which can take half an hour.
          startupProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 5, failureThreshold: 360}
          readinessProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 20, timeoutSeconds: 10}
          resources: {{ toJson .Values.triton.resources }}
          volumeMounts:
            - {name: models, mountPath: /models, subPath: {{ .Values.triton.model.path | quote }}, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.tls.insecure }}
            - {name: tls, mountPath: /etc/siteblind/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: {{ .Values.triton.model.claimName | quote }}, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.tls.insecure }}
        - {name: tls, secret: {secretName: {{ .Values.tls.serverSecret | quote }}}}
        {{- end }}
---
# Headless, so that a client learns every replica's address and spreads its batches itself.
apiVersion: v1
kind: Service
metadata: {{- include "siteblind.metadata" $triton | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "siteblind.selector" $triton | nindent 4 }}
  ports:
    - {name: grpc, port: 8001}
    - {name: metrics, port: 8002}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "siteblind.metadata" $triton | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "siteblind.selector" $triton | nindent 6 }}
