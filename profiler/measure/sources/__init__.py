"""Where timed samples come from: which observations, sent by how many robots, over which route. They combine freely."""
