apiVersion: v2
name: siteblind
description: Triton servers and PACS gateway workers for siteblind
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
