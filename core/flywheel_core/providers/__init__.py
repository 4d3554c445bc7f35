"""Model servers: catalog, wires, auth and retries."""
