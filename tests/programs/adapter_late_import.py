"""A child process imports torch only after multiprocessing has started it, and then fails."""

import multiprocessing


def child():
    import torch

    torch.ones(2)[5]


if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
