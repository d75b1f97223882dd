"""The containers' health check. One image runs either a server or a gateway, so either may answer."""

import sys
import urllib.request

from siteblind._util.listening import LOOPBACK
from siteblind.gateway.ports import GATEWAY_METRICS_PORT
from siteblind.triton.contract import METRICS_PORT

URLS = (f"http://{LOOPBACK}:{GATEWAY_METRICS_PORT}/healthz", f"http://{LOOPBACK}:{METRICS_PORT}/metrics")


def answers(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).close()
    except OSError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(not any(map(answers, sys.argv[1:] or URLS)))
