// Asks NCCL how it matches and groups calls, on three ranks. The answers that the rules predict are
// in tests/gpu/expected_answers.py.
#include "tests/programs/probe.hpp"

namespace {

using namespace probe;

class Questions {
 public:
  explicit Questions(Rank& rank) : rank_(rank), me_(rank.index), world_(rank.join()) {}

  void ask_all() {
    ask_about_arguments();
    ask_about_empty_calls();
    ask_about_in_place_forms();
    ask_about_averages();
    ask_about_messages();
    ask_about_groups();
    ask_about_errors_in_groups();
    ask_about_splits();
    ask_about_one_rank();
    rank_.meet();
    must(ncclCommDestroy(world_));
  }

 private:
  ncclResult_t sum(const int* input, int* output, std::size_t count = 1) const {
    return ncclAllReduce(input, output, count, ncclInt32, ncclSum, world_, stream_);
  }

  void overwrite(int* to, const int* from) const {
    must(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDeviceToDevice, stream_));
  }

  // Only rank 0 asks: the checks are local, and leave no trace in the order of calls.
  void ask_about_arguments() {
    int* data = upload({me_ + 1});
    if (me_ == 0) {
      const auto bad_type = static_cast<ncclDataType_t>(ncclNumTypes);
      const auto bad_op = static_cast<ncclRedOp_t>(77);
      rank_.answer("M2.handle", ncclAllReduce(data, data, 1, ncclInt32, ncclSum, nullptr, stream_));
      rank_.answer("M2.root", ncclBroadcast(data, data, 1, ncclInt32, 3, world_, stream_));
      rank_.answer("M2.peer", ncclSend(data, 1, ncclInt32, -1, world_, stream_));
      rank_.answer("M2.type", ncclAllReduce(data, data, 1, bad_type, ncclSum, world_, stream_));
      rank_.answer("M2.reduction",
                   ncclAllReduce(data, data, 1, ncclInt32, bad_op, world_, stream_));
    }
    must(sum(data, data));
    rank_.answer("M2.next_sum", download(data));
  }

  void ask_about_empty_calls() {
    int* data = upload({me_ + 1});
    if (me_ == 0) {
      rank_.answer("M5.checked", ncclBroadcast(data, data, 0, ncclInt32, 3, world_, stream_));
      rank_.answer("M5.alone", sum(data, data, 0));
      must(cudaStreamSynchronize(stream_));
    }
    rank_.meet();  // so it has finished before any other rank calls
    must(sum(data, data));
    rank_.answer("M5.next_sum", download(data));
  }

  // Before each call, rank r holds 10r+11, 10r+12 and 10r+13.
  void ask_about_in_place_forms() {
    const auto ask = [&](const char* question, const std::function<ncclResult_t(int*)>& call,
                         int first, int count) {
      int* data = upload({10 * me_ + 11, 10 * me_ + 12, 10 * me_ + 13});
      must(call(data));
      must(cudaStreamSynchronize(stream_));
      if (count > 0) rank_.answer(question, download(data + first, count));
    };
    const int at_root = me_ == 1 ? 3 : 0;
    // clang-format off
    ask("M8.all_reduce", [&](int* data) { return sum(data, data, 3); }, 0, 3);
    ask("M8.broadcast", [&](int* data) {
      return ncclBroadcast(data, data, 3, ncclInt32, 1, world_, stream_); }, 0, 3);
    ask("M8.reduce", [&](int* data) {
      return ncclReduce(data, data, 3, ncclInt32, ncclSum, 1, world_, stream_); }, 0, at_root);
    ask("M8.all_gather", [&](int* data) {
      return ncclAllGather(data + me_, data, 1, ncclInt32, world_, stream_); }, 0, 3);
    ask("M8.reduce_scatter", [&](int* data) {
      return ncclReduceScatter(data, data + me_, 1, ncclInt32, ncclSum, world_, stream_); }, me_, 1);
    ask("M8.gather", [&](int* data) {
      return ncclGather(data + me_, data, 1, ncclInt32, 1, world_, stream_); }, 0, at_root);
    ask("M8.scatter", [&](int* data) {
      return ncclScatter(data, data + me_, 1, ncclInt32, 1, world_, stream_); }, me_, 1);
    // clang-format on
  }

  // With zeros from the others, the order of summing cannot matter. The answer is the float's bits.
  void ask_about_averages() {
    float* real = upload<float>({me_ == 0 ? 5.0F : 0.0F});
    must(ncclAllReduce(real, real, 1, ncclFloat32, ncclAvg, world_, stream_));
    rank_.answer("M11.float", download(real));
    int* whole = upload({me_ == 0 ? 1 : 2});
    must(ncclAllReduce(whole, whole, 1, ncclInt32, ncclAvg, world_, stream_));
    rank_.answer("M11.integer", download(whole));
  }

  void ask_about_messages() {
    int* data = me_ == 0 ? upload({7, 8}) : upload({0, 0});
    if (me_ == 0) {
      must(ncclGroupStart());
      for (int at : {0, 1}) must(ncclSend(data + at, 1, ncclInt32, 1, world_, stream_));
      must(ncclGroupEnd());
    } else if (me_ == 1) {
      for (int at : {0, 1}) must(ncclRecv(data + at, 1, ncclInt32, 0, world_, stream_));
      rank_.answer("M13.in_order", download(data, 2));
    }

    data = upload({me_ + 1, me_ == 0 ? 9 : 0});
    must(ncclGroupStart());
    if (me_ == 0) must(ncclSend(data + 1, 1, ncclInt32, 1, world_, stream_));
    must(sum(data, data));
    if (me_ == 1) must(ncclRecv(data + 1, 1, ncclInt32, 0, world_, stream_));
    must(ncclGroupEnd());
    rank_.answer("M13.beside_a_sum", download(data, 2));

    data = upload({me_ + 1, 0});
    must(ncclGroupStart());
    must(ncclSend(data, 1, ncclInt32, me_, world_, stream_));
    must(ncclRecv(data + 1, 1, ncclInt32, me_, world_, stream_));
    must(ncclGroupEnd());
    rank_.answer("M14.grouped", download(data + 1));
  }

  // The input is 1 when the sum is called, and 100 when the group ends.
  void ask_about_groups() {
    rank_.answer("G1.unmatched_end", ncclGroupEnd());
    must(ncclGroupStart());
    std::thread([&] { rank_.answer("G1.end_on_another_thread", ncclGroupEnd()); }).join();
    rank_.answer("G1.empty", ncclGroupEnd());

    for (const bool is_nested : {false, true}) {
      int* data = upload({1, 100, 0});
      must(ncclGroupStart());
      if (is_nested) must(ncclGroupStart());
      must(sum(data, data + 2));
      if (is_nested) must(ncclGroupEnd());
      overwrite(data, data + 1);
      must(ncclGroupEnd());
      rank_.answer(is_nested ? "G1.nested" : "G2.work_inside", download(data + 2));
    }
  }

  void ask_about_errors_in_groups() {
    int* data = upload({me_ + 1, 0});
    must(ncclGroupStart());
    must(sum(data, data + 1));
    rank_.answer("G7.call", ncclBroadcast(data, data, 1, ncclInt32, 3, world_, stream_));
    rank_.answer("G7.end", ncclGroupEnd());
    rank_.answer("G7.good_member", download(data + 1));
    must(sum(data, data + 1));
    rank_.answer("G7.next_sum", download(data + 1));
  }

  void ask_about_splits() {
    const auto ask = [&](const char* question, int color, int key) {
      ncclComm_t child = nullptr;
      must(ncclCommSplit(world_, color, key, &child, nullptr));
      if (child == nullptr) return rank_.answer(question, "null");
      int rank = 0;
      int size = 0;
      must(ncclCommUserRank(child, &rank));
      must(ncclCommCount(child, &size));
      rank_.answer(question, std::to_string(rank) + " of " + std::to_string(size));
      must(ncclCommDestroy(child));
    };
    ask("C2.keys", 0, me_ == 0 ? 5 : 2);
    ask("C2.no_color", me_ == 1 ? NCCL_SPLIT_NOCOLOR : 4, 0);
  }

  void ask_about_one_rank() {
    ncclComm_t alone = nullptr;
    must(ncclCommSplit(world_, me_, 0, &alone, nullptr));
    int* data = upload({1, 100, 0});
    must(ncclGroupStart());
    must(ncclAllReduce(data, data + 2, 1, ncclInt32, ncclSum, alone, stream_));
    overwrite(data, data + 1);
    must(ncclGroupEnd());
    rank_.answer("M7.inside_a_group", download(data + 2));

    // Last, since nothing promises that the communicator is of use afterwards.
    rank_.answer("M14.alone", ncclSend(data, 1, ncclInt32, 0, alone, stream_));
    must(ncclCommAbort(alone));
  }

  Rank& rank_;
  int me_;
  ncclComm_t world_;
  cudaStream_t stream_ = make_stream();
};

}  // namespace

int main() {
  return run_ranks(3, [](Rank& rank) { Questions(rank).ask_all(); });
}
