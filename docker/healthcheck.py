"""`healthcheck.py PORT PATH` succeeds if this container answers there with 200.

Unlike curl and urllib, it pays no heed to the proxy variables that Docker may pass in.
"""

import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
try:
    connection.request("GET", sys.argv[2])
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"no answer: {error}")
sys.exit(0 if status == 200 else f"status {status}")
