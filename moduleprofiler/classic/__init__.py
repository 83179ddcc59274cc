"""The interface of moduleprofiler 0.0.4, on top of this package's capture, timing and exporters."""
