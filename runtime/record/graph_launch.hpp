// A graph that is ready to launch, and what each launch writes. See graphs.hpp.
#pragma once

#include <memory>
#include <vector>

#include "runtime/record/graphs.hpp"

namespace ranktape::hooks::graphs {

// Like CUDA's own, it is for one thread at a time.
class Executable {
 public:
  explicit Executable(std::shared_ptr<const Recipe> recipe);

  const Recipe& recipe() const { return *recipe_; }

  // Keeps the streams and events of its earlier launches. False if the recipe needs others.
  bool update(std::shared_ptr<const Recipe> recipe);

  // The stream must have its number.
  void write_launch(CudaHook& hook, const std::shared_ptr<Stream>& stream);
  void write_destruction(Hook& hook);

  Edit edit;

 private:
  // Each of the graph's own events has a byte here, whose address is its handle.
  cudaEvent_t mark(std::size_t number) { return reinterpret_cast<cudaEvent_t>(&marks_[number]); }
  cudaEvent_t end_of_launch() { return mark(recipe_->marks); }

  std::shared_ptr<const Recipe> recipe_;
  std::vector<Stream> branches_;  // the lanes after the first
  std::vector<char> marks_;
  StreamId latest_stream_ = 0;
};

}  // namespace ranktape::hooks::graphs
