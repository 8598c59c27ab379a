// From the bytes of a few ranks' dumps to tapes.
#include "traces/import/dump_job.hpp"
#include "traces/import/limits.hpp"
#include "traces/import/lowering.hpp"

using namespace ranktape;
using namespace ranktape::imports;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::string_view kSeparator = "\n--\n";
  Trace trace;
  DumpReader reader(trace.catalog);
  std::vector<DumpFile> files;
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  for (std::int32_t index = 0; !rest.empty(); ++index) {
    const std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    const std::vector<char> own(part.begin(), part.end());  // so that reading past it is caught
    try {
      files.push_back({"file", index % 3, 0, reader.read({own.data(), own.size()})});
    } catch (const FormatError&) {
    } catch (const NotADump&) {
    }
  }
  try {
    lower({assemble_dumps(std::move(files), trace.source)}, trace);
  } catch (const FormatError&) {
  }
  return 0;
}
