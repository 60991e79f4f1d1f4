"""Private: what every sampler can do: run, stop, copy, save, feed, and use workers."""
