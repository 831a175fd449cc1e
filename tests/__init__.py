"""Tests, benchmarks and the models that they share."""
