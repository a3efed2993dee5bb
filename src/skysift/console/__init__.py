"""The console: a page in the browser, and the small server behind it. It parses, calls and shows."""
