imagePullSecrets: []

triton:
  image: siteblind:gpu
  # An existing volume with a folder for each version, written by `siteblind export`. Change the path to roll out.
  model: {claimName: siteblind-models, path: v1}
  # Name one on a pool of mixed GPUs, since a slide is spread only over servers with the same engine.
  # A pod that has a GPU never serves on its CPU, unless this is `cpu`.
  engine: auto
  replicas: 2  # Without autoscaling.
  # For a CPU pool, use the slim image and set nvidia.com/gpu to null.
  resources:
    requests: {cpu: 4, memory: 16Gi}
    limits: {nvidia.com/gpu: 1, memory: 32Gi}
  nodeSelector: {}
  tolerations: []
  autoscaling:  # Needs KEDA.
    enabled: true
    minReplicas: 2
    maxReplicas: 8
    # Replicas are added while a request waits longer than this on average.
    queueMilliseconds: 250
    prometheusUrl: http://prometheus-operated.monitoring:9090

# Mutual TLS between clients and Triton. Both secrets hold tls.crt, tls.key and ca.crt, as cert-manager writes them.
# The server's certificate must name RELEASE-triton.
tls:
  serverSecret: siteblind-triton-tls
  clientSecret: siteblind-client-tls
  insecure: false  # True turns it off.

gateway:
  image: siteblind:slim
  replicas: 2
  # An existing secret, given as environment variables: SITEBLIND_DATABASE_URL and any that `config` names.
  secret: siteblind-gateway
  dicom:
    port: 11112
    serviceType: ClusterIP
    # Holds tls.crt, tls.key and the senders' ca.crt. Mounted at /etc/siteblind/dicom-tls.
    tlsSecret: siteblind-dicom-tls
    insecure: false  # True turns it off.
  # All workers share it, so its class must offer ReadWriteMany. It outlives the release.
  state: {size: 500Gi, storageClassName: null}
  resources:
    requests: {cpu: 4, memory: 2Gi}
    limits: {memory: 8Gi}
  # Merged over the settings that the chart makes, in which the model is called `default`. See docs/pacs.md.
  # The gateway needs at least one PACS, such as pacs: {main: {dicom: "PACS@pacs.example:4242"}}.
  config: {}

networkPolicy:
  enabled: true
  # Address ranges that may send slides. With none, slides come by DICOMweb alone.
  pacsCidrs: []
  monitoringNamespace: monitoring
  # Other pods of this namespace that may use Triton, such as Ray's.
  clientLabels: {siteblind-client: "true"}

serviceMonitor:  # Needs the Prometheus Operator.
  enabled: true
  labels: {}
