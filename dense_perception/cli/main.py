"""The entry point of `dense-perception`."""

import argparse
import logging
import sys
from collections.abc import Sequence

from ..core.errors import PerceptionError
from . import adapt, bag, bench, check, demo, engines, evaluate, fleet, images, soak, train


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("dense-perception", description="Optical flow, disparity and superpixels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (check, demo, images, bag, evaluate, fleet, train, adapt, engines, bench, soak):
        module.register_commands(commands)
    options = parser.parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    try:
        options.run(options)
    except PerceptionError as error:
        sys.exit(f"dense-perception: {error}")
    except OSError as error:
        sys.exit(
            f"dense-perception: {error.filename}: {error.strerror}" if error.filename else f"dense-perception: {error}"
        )
    except KeyboardInterrupt:
        sys.exit(130)
