#include "traces/import/json.hpp"

#include <fmt/format.h>
#include <simdjson.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "traces/import/limits.hpp"

namespace ranktape::imports {

struct JsonReader::State {
  simdjson::dom::parser parser;
  std::vector<Value> stack;
  std::unordered_map<std::string_view, Value> texts;  // each once, as in a pickle

  Value text(std::string_view view, Tree& tree) {
    const auto [known, is_new] = texts.try_emplace(view);
    if (is_new) known->second = tree.add_text(view);
    return known->second;
  }

  // Tools that know only doubles write 1024.0, or 1.7e+18.
  static Value whole_number(double number) {
    if (std::abs(number) >= 0x1p63 || number != std::trunc(number)) return {Value::Kind::other};
    return {Value::Kind::integer, static_cast<std::int64_t>(number)};
  }

  // The parser has bounded the depth.
  Value convert(simdjson::dom::element element, Tree& tree) {
    using Type = simdjson::dom::element_type;
    switch (element.type()) {
      case Type::NULL_VALUE: return {};
      case Type::BOOL: return {Value::Kind::integer, element.get_bool().value_unsafe() ? 1 : 0};
      case Type::INT64: return {Value::Kind::integer, element.get_int64().value_unsafe()};
      case Type::DOUBLE: return whole_number(element.get_double().value_unsafe());
      case Type::STRING: return text(element.get_string().value_unsafe(), tree);
      case Type::ARRAY:
      case Type::OBJECT: return convert_container(element, tree);
      default: return {Value::Kind::other};
    }
  }

  Value convert_container(simdjson::dom::element element, Tree& tree) {
    const std::size_t first = stack.size();
    const auto push = [&](Value value) {
      stack.push_back(value);
      if (tree.size() + stack.size() <= kValuesMax) return;
      throw FormatError(fmt::format("it has more values than the limit of {}", kValuesMax));
    };
    if (element.is_array()) {
      const simdjson::dom::array array = element.get_array().value_unsafe();
      for (const simdjson::dom::element item : array) push(convert(item, tree));
    } else {
      const simdjson::dom::object object = element.get_object().value_unsafe();
      for (const simdjson::dom::key_value_pair field : object) {
        push(text(field.key, tree));
        push(convert(field.value, tree));
      }
    }
    const Value made =
        tree.add_container(element.is_array() ? Value::Kind::list : Value::Kind::map);
    tree.append(made, std::span(stack).subspan(first));
    stack.resize(first);
    return made;
  }
};

namespace {

// Reads the text again, and keeps nothing of it.
std::size_t offset_of_bad_syntax(std::string_view text) {
  try {
    std::ignore = nlohmann::json::parse(text, [](int depth, auto, auto&) { return depth == 0; });
  } catch (const nlohmann::json::parse_error& error) {
    return error.byte - 1;
  } catch (const nlohmann::json::exception&) {
  }
  return 0;
}

// simdjson does not say where it stopped.
FormatError locate(std::string_view text, simdjson::error_code error) {
  std::ptrdiff_t depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      at += letter == '\\' ? 1 : 0;
    } else if (letter == '}' || letter == ']') {
      --depth;
    } else if ((letter == '{' || letter == '[') && ++depth >= std::ptrdiff_t{kDepthMax}) {
      return {at, fmt::format("it is nested deeper than the limit of {}", kDepthMax)};
    }
  }
  if (depth > 0) return {text.size(), "the JSON is cut short"};
  const std::string cause = fmt::format("it is not valid JSON: {}", simdjson::error_message(error));
  const std::size_t offset = offset_of_bad_syntax(text);
  return offset == 0 ? FormatError(cause) : FormatError(offset, cause);
}

}  // namespace

JsonReader::JsonReader() : state_(std::make_unique<State>()) {
  if (state_->parser.allocate(0, kDepthMax) != simdjson::SUCCESS) throw std::bad_alloc();
}

JsonReader::~JsonReader() = default;

Value JsonReader::read(std::string_view text, Tree& tree) {
  tree.clear();
  state_->texts.clear();
  state_->stack.clear();
  if (text.empty()) throw FormatError("the JSON is empty");
  simdjson::dom::element root;
  const simdjson::error_code error = state_->parser.parse(text.data(), text.size()).get(root);
  if (error != simdjson::SUCCESS) throw locate(text, error);
  return state_->convert(root, tree);
}

}  // namespace ranktape::imports
