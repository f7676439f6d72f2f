"""Workers on other machines: Ray actors, and the HTTP server with its client."""
