"""Map a kernel over row blocks and reduce, in process, on threads or on a cluster."""
