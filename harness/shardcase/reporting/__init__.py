"""From saved run folders (`saved`) to what changed (`comparison`) and a page to read (`page`)."""
