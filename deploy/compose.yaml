# One machine with the starter model. Ports are published on loopback only, and traffic between the
# containers is not encrypted. See docs/production.md.
name: siteblind

x-hardened: &hardened
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  export:  # Downloads the encoder once, and writes the repository.
    image: siteblind:full
    build: {context: .., target: full}
    command: [export, --out, /models]
    volumes: ["models:/models", "downloads:/cache"]
    healthcheck: {disable: true}

  triton:
    <<: *hardened
    image: siteblind:slim
    build: {context: .., target: slim}
    command: [serve, /models, --host, 0.0.0.0, --insecure]
    volumes: ["models:/models:ro", "engines:/cache"]
    networks: [inference, monitoring]
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      export: {condition: service_completed_successfully}

  gateway:
    <<: *hardened
    image: siteblind:slim
    build: {context: .., target: slim}
    command: [gateway, --config, /etc/siteblind/gateway.toml]
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}
    volumes: ["./compose/gateway.toml:/etc/siteblind/gateway.toml:ro", "state:/state"]
    networks: [inference, pacs, monitoring]
    restart: unless-stopped

  orthanc:
    image: orthancteam/orthanc:25.12.3
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      WSI_PLUGIN_ENABLED: "true"
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__REGISTERED_USERS: '{"siteblind": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}"}'
    volumes: ["orthanc:/var/lib/orthanc/db"]
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    networks: [pacs]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=60d  # The drift alert looks back 28 days.
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    networks: [monitoring, dashboards]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/siteblind.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    networks: [dashboards]
    restart: unless-stopped

networks:
  inference: {internal: true}
  monitoring: {internal: true}
  pacs: {}
  dashboards: {}

volumes: {models: {}, downloads: {}, engines: {}, state: {}, orthanc: {}, prometheus: {}, grafana: {}}
