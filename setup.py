"""Maps Triton's out-of-tree backend folder to an importable package; the rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["triton_amd_gather*"]), "triton_amd_gather_backend"],
    package_dir={"triton_amd_gather_backend": "third_party/amd_gather/backend"},
    package_data={"triton_amd_gather": ["py.typed"]},
)
