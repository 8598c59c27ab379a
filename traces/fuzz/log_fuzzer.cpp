// From the text of a log to tapes.
#include "traces/import/limits.hpp"
#include "traces/import/log_jobs.hpp"
#include "traces/import/lowering.hpp"

using namespace ranktape;
using namespace ranktape::imports;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Trace trace;
  const auto stream = open_bytes({reinterpret_cast<const char*>(data), size});
  try {
    lower(assemble_logs({read_log(*stream, trace.catalog)}, trace.catalog, trace.source), trace);
  } catch (const FormatError&) {
  }
  return 0;
}
