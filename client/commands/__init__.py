"""The work behind `retrieval-client`."""
