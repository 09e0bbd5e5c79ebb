"""From a GPU nest to CUDA C, and from that to the images that an artifact carries."""
