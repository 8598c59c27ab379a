"""Jobs on virtual GPUs that race, and twins that do not. A tag marks each line at fault."""

import time

import forked_jobs
import torch
import torch.distributed as dist

FIXED = "fixed_"


def ones(*shape):
    return torch.ones(shape or (256,), device="cuda")


def read_before_wait(rank, fixed):
    gradient = ones()
    work = dist.all_reduce(gradient, async_op=True)  # read_before_wait
    if fixed or rank == 0:
        work.wait()
    average = gradient / 2  # read_before_wait
    work.wait()
    return average


def read_after_further_calls(rank, fixed):
    """PyTorch asks about its earlier work at each call, which is no wait."""
    gradient = ones()
    dist.barrier()
    work = dist.all_reduce(gradient, async_op=True)  # read_after_further_calls
    others = [dist.all_reduce(ones(), async_op=True) for _ in range(6)]
    if fixed:
        work.wait()
    gradient.neg()  # read_after_further_calls
    others[-1].wait()


def item_before_wait(rank, fixed):
    loss = ones(1)
    work = dist.all_reduce(loss, async_op=True)  # item_before_wait
    if fixed:
        work.wait()
    loss.item()  # item_before_wait
    work.wait()


def copy_before_wait(rank, fixed):
    everyones = torch.empty(512, device="cuda")
    work = dist.all_gather_into_tensor(everyones, ones(), async_op=True)  # copy_before_wait
    if fixed:
        work.wait()
    everyones.cpu()  # copy_before_wait
    work.wait()


def no_wait_stream(rank, fixed):
    scaled, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        scaled.div_(2)  # no_wait_stream
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    dist.all_reduce(scaled)  # no_wait_stream


def no_record_stream(rank, fixed):
    batch, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        total = batch.sum()  # no_record_stream
    if fixed:
        batch.record_stream(side)
    del batch
    following = torch.zeros(256, device="cuda")  # no_record_stream
    torch.cuda.current_stream().wait_stream(side)
    dist.all_reduce(total + following)


def refilled_while_sending(rank, fixed):
    message = ones()
    if rank == 1:
        dist.recv(message, 0)
        return
    work = dist.isend(message, 1)  # refilled_while_sending
    if fixed:
        work.wait()
    message.zero_()  # refilled_while_sending
    work.wait()


def interleaved_columns(rank, fixed):
    """The views' spans overlap, and their elements do only in the faulty one."""
    matrix, side = ones(32, 8), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        matrix[:, :4].mul_(2)  # interleaved_columns
    matrix[:, 4 if fixed else 3 :].add_(1)  # interleaved_columns
    torch.cuda.current_stream().wait_stream(side)
    dist.all_reduce(matrix)


def opposite_orders(rank, fixed):
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(ones(), group=group)
    if rank == 1 and not fixed:
        groups.reverse()
    works = [dist.all_reduce(ones(), group=g, async_op=True) for g in groups]  # opposite_orders
    for work in works:
        work.wait()


def other_rows_by_index(rank):
    table, side = ones(8, 4), torch.cuda.Stream()
    low = torch.arange(4, device="cuda")
    high = low + 4
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        table.index_fill_(0, low, 2.0)
    table[high]
    torch.cuda.synchronize()
    dist.all_reduce(table)


def never_waited_for(rank):
    """PyTorch's watchdog frees these tensors, once it has seen their calls end."""
    for _ in range(4):
        dist.all_reduce(ones(), async_op=True)
        time.sleep(0.4)
    torch.cuda.synchronize()


def waited_for_late(rank):
    """By then the watchdog has seen the call end, and wait() may leave nothing on the tape."""
    gradient = ones()
    work = dist.all_reduce(gradient, async_op=True)
    time.sleep(2)
    work.wait()
    gradient.div_(2)


def polled(rank):
    gradient = ones()
    work = dist.all_reduce(gradient, async_op=True)
    while not work.is_completed():
        pass
    gradient.div_(2)


PAIRS = (
    read_before_wait,
    read_after_further_calls,
    item_before_wait,
    copy_before_wait,
    no_wait_stream,
    no_record_stream,
    refilled_while_sending,
    interleaved_columns,
    opposite_orders,
)

if __name__ == "__main__":
    jobs = {
        job.__name__: job
        for job in (other_rows_by_index, never_waited_for, waited_for_late, polled)
    }
    for pair in PAIRS:
        jobs[pair.__name__] = lambda rank, job=pair: job(rank, False)
        jobs[FIXED + pair.__name__] = lambda rank, job=pair: job(rank, True)
    forked_jobs.main(jobs, size=2)
