"""The browser console: parse, call, show."""
