"""States that add, merge and summarise. Nothing here communicates, or knows Ignite or clocks."""
