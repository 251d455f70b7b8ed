"""Slowdowns and wrong results, planted in real architectures for `explain` and `verify` to find."""
