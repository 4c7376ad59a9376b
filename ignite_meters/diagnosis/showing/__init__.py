"""Shows a report's facts and the live values: as text, HTML, a plot, a bar and plain lines."""
