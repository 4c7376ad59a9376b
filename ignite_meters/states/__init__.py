"""States that add, merge and summarise. Nothing here knows Ignite, ranks or clocks."""
