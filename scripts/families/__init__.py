"""The fixtures of tests/fixtures/models whose families need more than a few settings. Each has MODELS."""
