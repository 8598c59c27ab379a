// How reports spell ranks, numbers, tensors and other people's text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/report.hpp"
#include "traces/definitions.hpp"

namespace ranktape {

// Ascending, without repeats.
Ranks sorted(Ranks ranks);

std::string rank_list(const Ranks& ranks);   // "0, 2-5"; a long list is cut, with its count
std::string name_ranks(const Ranks& ranks);  // "rank 0", "ranks 1-3"
std::optional<Ranks> parse_rank_list(std::string_view text);
// Picks the form that agrees with name_ranks: agree(ranks, "has", "have").
std::string_view agree(const Ranks& ranks, std::string_view one, std::string_view many);

std::string count_of(std::uint64_t count, std::string_view noun);  // "1 call", "2 calls"
std::string join_words(const std::vector<std::string>& words);     // "a, b and c"
std::string bracketed(const std::vector<std::int64_t>& numbers);   // "[3, 1, 3]"
std::string describe(const Tensor& tensor);                        // "float32[4, 8] on cuda:0"
std::string signal_name(int signal);                               // "SIGKILL"
std::string first_line(std::string_view text);                     // cut to a readable length

// "train.py:61", without its folder, and without the line if that is 0.
std::string file_and_line(const std::string& path, std::uint32_t line);
// Relative to `directory` if it is inside it.
std::string shorten_path(const std::string& path, const std::string& directory);

// Escapes whatever a terminal would act on, and bytes that are not UTF-8.
std::string printable(std::string_view text);
// In characters, for text that is printable.
std::size_t width_of(std::string_view text);
// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace ranktape
