# Puts Triton on a GPU: docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build
services:
  triton:
    image: siteblind:gpu
    build: {context: .., target: gpu}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
