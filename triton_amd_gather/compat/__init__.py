"""Every touch of a Triton or torch private, and every version difference."""
