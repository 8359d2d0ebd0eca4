"""The bundled sample crawl and benchmark."""
