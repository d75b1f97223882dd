"""The gateway's default port, apart from its config so that a health check can import it quickly."""

GATEWAY_METRICS_PORT = 8003
