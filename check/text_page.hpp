// The parts that text reports are made of, and how a report is made to fit a screen.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "check/report.hpp"

namespace ranktape {

inline constexpr std::string_view kRed = "1;31";
inline constexpr std::string_view kGreen = "1;32";
inline constexpr std::string_view kYellow = "1;33";
inline constexpr std::string_view kBlue = "1;34";
inline constexpr std::string_view kBold = "1";

// How many of each part a page shows. The JSON has them all.
struct Detail {
  std::size_t findings;   // in full
  std::size_t headlines;  // of the findings after those
  std::size_t facts;
  std::size_t sites;
  std::size_t notes;
  std::size_t help;
  std::size_t remarks;     // unknowns, and notices
  std::size_t text_width;  // characters in a paragraph, or in a line of source
};

class TextPage {
 public:
  TextPage(bool has_colour, const Detail& shown) : detail(shown), has_colour_(has_colour) {}

  const Detail& detail;

  // Each of these makes its text printable.
  void paragraph(std::string_view lead, std::string_view colour, std::string_view text);
  void headline(std::string_view lead, std::string_view colour, std::string_view text);
  void command(std::string_view lead, std::string_view text);  // never broken or cut
  // A paragraph for each of the first `most`, and a count of the rest.
  void list(std::string_view lead, std::string_view colour, const std::vector<std::string>& texts,
            std::size_t most);
  void table(const std::vector<std::string>& columns, const std::vector<Fact>& facts);
  void excerpt(const Site& site);
  void advice(const Help& help);
  void gap();  // one empty line, however often it is called

  const std::string& text() const { return text_; }

 private:
  std::string paint(std::string_view colour, std::string_view text) const;
  void wrap(std::string_view lead, std::string_view colour, std::string_view text,
            std::size_t indent);
  void underline(const Site& site, const std::string& margin);

  bool has_colour_;
  std::string text_;
};

// What `write` makes of a page, in the most detail that fits a screen of 80 by 60.
std::string fit_to_screen(bool has_colour, const std::function<void(TextPage&)>& write);

// Printable text of at most `width` characters, ending in "..." if it was cut.
std::string shortened(std::string_view text, std::size_t width);

}  // namespace ranktape
