"""From a trace to the programs that evaluate it: where to cut, which route, and their reuse."""
