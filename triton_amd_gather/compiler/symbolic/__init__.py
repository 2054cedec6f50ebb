"""Scalar integer expressions, and their algebra."""
