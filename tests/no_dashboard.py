"""Importing this keeps Dask's servers from listening for HTTP.

Even with ``dashboard_address=None``, a scheduler takes port 8787 and each worker a port of its own.
"""

from distributed.node import ServerNode

ServerNode.start_http_server = lambda *arguments, **options: None
