"""What the rules predict for each question of tests/programs/probe_*.cpp.

A question starts with its rule's number. Each answer is a list by rank, with None for a rank that
does not ask. This one table judges real and virtual GPUs alike.
"""

import struct

BAD_ARGUMENT = "invalid argument"
BAD_USAGE = "invalid usage"


def to_float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def bits(value):
    return str(struct.unpack("i", struct.pack("f", value))[0])


EXPECTED = {
    "probe_nccl": {
        "M2.handle": [BAD_ARGUMENT],
        "M2.root": [BAD_ARGUMENT],
        "M2.peer": [BAD_ARGUMENT],
        "M2.type": [BAD_ARGUMENT],
        "M2.reduction": [BAD_ARGUMENT],
        "M2.next_sum": ["6"] * 3,
        "M5.checked": [BAD_ARGUMENT],
        "M5.alone": ["success"],
        "M5.next_sum": ["6"] * 3,
        "M7.inside_a_group": ["1"] * 3,
        # The ranks start with 11 12 13, 21 22 23 and 31 32 33, and the root is rank 1.
        "M8.all_reduce": ["63 66 69"] * 3,
        "M8.broadcast": ["21 22 23"] * 3,
        "M8.reduce": [None, "63 66 69"],
        "M8.all_gather": ["11 22 33"] * 3,
        "M8.reduce_scatter": ["63", "66", "69"],
        "M8.gather": [None, "11 22 33"],
        "M8.scatter": ["21", "22", "23"],
        "M11.float": [bits(5 * to_float32(1 / 3))] * 3,  # 5 / 3 has other bits
        "M11.integer": [str((1 + 2 + 2) // 3)] * 3,
        "M13.in_order": [None, "7 8"],
        "M13.beside_a_sum": ["6 9", "6 9", "6 0"],
        "M14.grouped": ["1", "2", "3"],
        "M14.alone": [BAD_USAGE] * 3,
        "G1.unmatched_end": [BAD_USAGE] * 3,
        "G1.end_on_another_thread": [BAD_USAGE] * 3,
        "G1.empty": ["success"] * 3,
        "G1.nested": ["300"] * 3,
        "G2.work_inside": ["300"] * 3,
        "G7.call": [BAD_ARGUMENT] * 3,
        "G7.end": [BAD_ARGUMENT] * 3,
        "G7.good_member": ["0"] * 3,
        "G7.next_sum": ["6"] * 3,
        "C2.keys": ["2 of 3", "0 of 3", "1 of 3"],  # the keys are 5, 2 and 2
        "C2.no_color": ["0 of 2", "null", "1 of 2"],
    },
    "probe_streams": {
        "S1.same_stream": ["waits"],
        "S1.legacy_after_blocking": ["waits"],
        "S1.blocking_after_legacy": ["waits"],
        "S1.legacy_after_non_blocking": ["passes"],
        "S1.non_blocking_after_legacy": ["passes"],
        "S2.per_thread_after_legacy": ["waits"],
        "S3.recorded_before": ["passes"],
        "S3.never_recorded": ["passes"],
        "S3.busy_then_recorded_idle": ["waits"],
        "S3.idle_then_recorded_busy": ["passes"],
        "S4.stream": ["waits"],
        "S4.device": ["waits"],
        "S4.successful_query": ["waits"],
        "S4.destroy_busy": ["passes"],
        "S4.copy_in_destroyed_stream": ["42"],
        "S5.pageable_to_device": ["waits"],
        "S5.pinned_to_device": ["waits"],
        "S5.device_to_host": ["waits"],
        "S5.device_to_device": ["passes"],
    },
    "probe_same_gpu": {"O1.init": [BAD_USAGE] * 2},
}
