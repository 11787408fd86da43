"""Runs tests on Debian's kernels under QEMU: python -m tests.kernels --help"""
