"""Results for Prometheus."""
