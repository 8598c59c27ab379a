#include "traces/json_lines.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <typeinfo>

#include "traces/codec.hpp"
#include "traces/job.hpp"
#include "traces/names.hpp"

namespace ranktape {
namespace {

using Json = nlohmann::ordered_json;

std::string short_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string_view whole = name.get();
  return std::string(whole.substr(whole.rfind(':') + 1));
}

std::string take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(names.size(), name.size() + 2));
  return std::string(name);
}

class Converter {
 public:
  explicit Converter(const Catalog& catalog) : catalog_(catalog) {}

  template <class T>
  void add_fields(const T& record, Json& object) const {
    std::string_view names = T::kFieldNames;
    std::apply(
        [&](const auto&... field) { (object.emplace(take_name(names), convert(field)), ...); },
        record.fields());
  }

 private:
  template <class T>
  Json convert(const T& value) const {
    if constexpr (HasFields<T>) {
      Json object = Json::object();
      add_fields(value, object);
      return object;
    } else if constexpr (std::is_enum_v<T>) {
      return name_of(value);
    } else {
      return value;
    }
  }

  template <class T>
  Json convert(Ref<T> ref) const {
    return ref ? convert(catalog_[ref]) : Json();
  }

  template <class T>
  Json convert(const std::vector<T>& items) const {
    Json array = Json::array();
    for (const T& item : items) array.push_back(convert(item));
    return array;
  }

  static Json convert(const Text& text) { return text.value; }

  const Catalog& catalog_;
};

}  // namespace

void write_json_lines(const Trace& trace, std::ostream& out) {
  std::map<const Tape*, std::int32_t> ranks;
  for (const Job& job : split_into_jobs(trace)) {
    for (const Worker& worker : job.workers) ranks[worker.tape] = worker.rank;
  }
  const Converter converter(trace.catalog);
  for (std::size_t number = 0; number < trace.tapes.size(); ++number) {
    const Tape& tape = trace.tapes[number];
    const Json rank = ranks.contains(&tape) ? Json(ranks[&tape]) : Json();
    for (EventIndex index = 0; index < tape.events.size(); ++index) {
      const Event& event = tape.events[index];
      Json line{{"tape", number},
                {"rank", rank},
                {"index", index},
                {"thread", event.thread},
                {"time_us", event.time_us}};
      Json fields = Json::object();
      std::visit(
          [&](const auto& body) {
            static const std::string name = short_name(typeid(body));
            line["event"] = name;
            converter.add_fields(body, fields);
          },
          event.body);
      for (auto& [key, value] : fields.items()) {
        line[line.contains(key) ? "own_" + key : key] = std::move(value);
      }
      out << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
    }
  }
}

}  // namespace ranktape
