// Kinds of flag that CLI11 reads too loosely: it takes 010 as 8, -1 as a huge unsigned number, and
// an empty value as a default.
#ifndef REPRISE_TOOLS_REPRISE_FLAGS_H_
#define REPRISE_TOOLS_REPRISE_FLAGS_H_

#include <CLI/CLI.hpp>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reprise/decode/request.h"

namespace reprise::tool {

// A flag that `parse` reads into `target`. Where it gives nothing, the error quotes `expected`.
template <class Target, class Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& name, Target& target, const char* help,
                       const std::string& expected, Parse parse) {
  const auto store = [=, &target](const std::string& text) {
    auto value = parse(text);
    if (!value) {
      throw CLI::ValidationError(absl::StrCat(name, " takes ", expected, ", not \"", text, "\""));
    }
    target = *std::move(value);
  };
  return app.add_option_function<std::string>(name, store, help);
}

// A decimal T from `least` to `most`. `target` is a T, or an optional one.
template <class T, class Target>
CLI::Option* AddNumber(CLI::App& app, const std::string& name, Target& target, const char* help,
                       T least, T most = std::numeric_limits<T>::max()) {
  const auto parse = [=](const std::string& text) -> std::optional<T> {
    T value{};
    if constexpr (std::is_integral_v<T>) {
      if (!absl::SimpleAtoi(text, &value)) return std::nullopt;
    } else {
      if (!absl::SimpleAtof(text, &value)) return std::nullopt;
    }
    return value >= least && value <= most ? std::optional<T>(value) : std::nullopt;
  };
  const std::string expected = absl::StrCat(
      std::is_integral_v<T> ? "a whole number from " : "a number from ", least,
      most == std::numeric_limits<T>::max() ? std::string(" up") : absl::StrCat(" to ", most));
  return AddParsed(app, name, target, help, expected, parse)
      ->type_name(std::is_integral_v<T> ? "N" : "X");
}

template <class T, class Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& name, Target& target, const char* help,
                       const std::map<std::string, T>& choices) {
  const auto parse = [choices](const std::string& text) {
    const auto choice = choices.find(text);
    return choice == choices.end() ? std::nullopt : std::make_optional(choice->second);
  };
  const std::string names = absl::StrJoin(
      choices, "|", [](std::string* out, const auto& choice) { *out += choice.first; });
  return AddParsed(app, name, target, help, names, parse)->type_name(names);
}

// --temperature, the filters, the penalties and --seed.
void AddSamplingFlags(CLI::App& app, decode::Request& request);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_FLAGS_H_
