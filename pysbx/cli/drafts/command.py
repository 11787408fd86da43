"""The options of `pysbx draft` and `pysbx clean`, and what they do."""

import argparse

from pysbx._errors import SandboxError


def add_draft_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def add_clean_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(arguments: argparse.Namespace) -> int:
    raise SandboxError("this build has no drafts.")
