"""Turn a tape into a graph, regrouping scalar loops into array operations."""
