"""Says why a run is slow. It stores, merges and saves through ordinary meters."""
