"""The tutorial's regression test, for the train.py of the folder that pytest runs in."""


def test_three_ranks_agree(virtual_gpus):
    virtual_gpus("train.py", gpus=3)
