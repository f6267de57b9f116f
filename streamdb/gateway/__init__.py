"""HTTP: the connection, who may do what, the wire protocol and the REST API."""
