"""A report to send: one HTML file, or markdown with SVG files."""
