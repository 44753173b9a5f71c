"""Every stated limit on a request or a file, tried at its value and just past it. The tests run the small ones."""

from benchmarks.limits import files, requests

LIMITS = {limit.name: limit for limit in (*requests.LIMITS, *files.LIMITS)}
