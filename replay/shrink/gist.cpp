#include "replay/shrink/gist.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>

namespace ranktape::shrink {

Gist::Gist(const Finding& finding, const Ranks& origins)
    : code(finding.code), severity(finding.severity), is_possible(finding.schedule.has_value()) {
  for (const Site& site : finding.sites) lines.emplace(site.file, site.line);
  for (const std::int32_t rank : finding.culprits) {
    culprits.push_back(rank >= 0 && rank < std::ssize(origins) ? origins[rank] : rank);
  }
  if (finding.help.empty()) return;
  // Leaving out each "s" makes "ranks 1-63" and "rank 1" read alike.
  std::copy_if(finding.help.front().text.begin(), finding.help.front().text.end(),
               std::back_inserter(advice),
               [](unsigned char letter) { return std::isalpha(letter) != 0 && letter != 's'; });
}

bool Gist::is_kept_by(const Gist& smaller, const Ranks& origins) const {
  Ranks left;
  std::set_intersection(culprits.begin(), culprits.end(), origins.begin(), origins.end(),
                        std::back_inserter(left));
  return smaller.code == code && smaller.severity == severity &&
         smaller.is_possible == is_possible && smaller.lines == lines && smaller.culprits == left &&
         left.empty() == culprits.empty();
}

}  // namespace ranktape::shrink
