"""The fitting process of a rank other than 0. It reads no data and writes no file: rank 0 broadcasts the requests."""

import os
import sys

import torch

from factorline.errors import FactorlineError
from factorline_training.neural import distributed
from factorline_training.neural.worker import OUT_OF_GPU_MEMORY, RequestHandler


def main() -> None:
    distributed.join_group()
    handler = RequestHandler(lambda response: None)
    while True:
        try:
            request = distributed.broadcast_message()
        except RuntimeError:
            os._exit(0)  # Rank 0 has disconnected. Its exit status tells whether the training succeeded.
        try:
            handler.execute_request(request)
        except FactorlineError as error:
            sys.exit(str(error))
        except torch.OutOfMemoryError:
            sys.exit(OUT_OF_GPU_MEMORY)


if __name__ == "__main__":
    main()
