{{- $gateway := list . "gateway" }}
{{- $dicom := .Values.gateway.dicom }}
{{- $listener := dict "host" "0.0.0.0" "port" (int $dicom.port) "insecure" $dicom.insecure }}
{{- $model := dict "servers" (list (printf "%s:8001" (include "siteblind.name" (list . "triton")))) }}
{{- $secrets := dict }}
{{- if not $dicom.insecure }}{{ $_ := set $secrets "dicom-tls" (list $dicom.tlsSecret $listener) }}{{ end }}
{{- if not .Values.tls.insecure }}{{ $_ := set $secrets "tls" (list .Values.tls.clientSecret $model) }}{{ end }}
{{- range $folder, $use := $secrets }}
{{- $path := printf "/etc/siteblind/%s/" $folder }}
{{- $_ := set (last $use) "tls" (dict "ca" (print $path "ca.crt") "cert" (print $path "tls.crt") "key" (print $path "tls.key")) }}
{{- end }}
{{- $own := dict "state" "/state" "dicom" $listener "models" (dict "default" $model) "monitoring" (dict "host" "0.0.0.0") }}
{{- $config := mergeOverwrite $own .Values.gateway.config | toToml }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "siteblind.metadata" $gateway | nindent 2 }}
data:
  gateway.toml: {{ toJson $config }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "siteblind.metadata" $gateway | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.gateway.state.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.gateway.state.size | quote }}}
---
# A StatefulSet, because a worker finds its unfinished jobs again by its name.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "siteblind.metadata" $gateway | nindent 2 }}
spec:
  serviceName: {{ include "siteblind.name" $gateway }}
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "siteblind.selector" $gateway | nindent 6 }}
  template:
    metadata:
      labels: {{- include "siteblind.selector" $gateway | nindent 8 }}
      annotations: {checksum/config: {{ sha256sum $config | quote }}}
    spec:
      {{- include "siteblind.pod" . | nindent 6 }}
      containers:
        - name: gateway
          image: {{ .Values.gateway.image | quote }}
          {{- include "siteblind.container" . | nindent 10 }}
          args: [gateway, --config=/etc/siteblind/config/gateway.toml]
          env:
            - name: SITEBLIND_WORKER
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Named here so that a pod without it does not start. Workers must never share SQLite.
            - name: SITEBLIND_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ .Values.gateway.secret | quote }}, key: SITEBLIND_DATABASE_URL}}
          envFrom:
            - secretRef: {name: {{ .Values.gateway.secret | quote }}}
          ports:
            - {name: dicom, containerPort: {{ $dicom.port }}}
            - {name: metrics, containerPort: 8003}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          # Slides are taken in even while Triton is down.
          readinessProbe: {httpGet: {path: /readyz/intake, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10}
          resources: {{ toJson .Values.gateway.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/siteblind/config, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/siteblind/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "siteblind.name" $gateway }}}}
        - {name: state, persistentVolumeClaim: {claimName: {{ include "siteblind.name" $gateway }}}}
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $use := $secrets }}
        - {name: {{ $folder }}, secret: {secretName: {{ first $use | quote }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "siteblind.metadata" $gateway | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "siteblind.selector" $gateway | nindent 4 }}
  ports:
    - {name: metrics, port: 8003}
---
apiVersion: v1
kind: Service
metadata: {{- include "siteblind.metadata" (list . "dicom") | nindent 2 }}
spec:
  type: {{ $dicom.serviceType }}
  {{- if ne $dicom.serviceType "ClusterIP" }}
  externalTrafficPolicy: Local  # Keeps the sender's address, for the network policy.
  {{- end }}
  selector: {{- include "siteblind.selector" $gateway | nindent 4 }}
  ports:
    - {name: dicom, port: {{ $dicom.port }}}
