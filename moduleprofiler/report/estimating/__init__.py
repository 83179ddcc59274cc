"""The public results of estimating: for one device, for several, and the utilization of a timed run."""
