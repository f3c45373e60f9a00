#include "doctor/text.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace reprise::tool::doctor {
namespace {

// Lines in which no text from a library or a path can act on the terminal.
class Page {
 public:
  template <class... Parts>
  void Line(const Parts&... parts) {
    std::string line = absl::StrCat(parts...);
    std::replace_if(line.begin(), line.end(), absl::ascii_iscntrl, ' ');
    absl::StrAppend(&text_, absl::StripTrailingAsciiWhitespace(line), "\n");
  }

  template <class... Parts>
  void Field(const std::string& label, const Parts&... parts) {
    Line(absl::StrFormat("  %-16s ", label), parts...);
  }

  // Items with commas between them, on as many lines as it takes.
  void Wrap(std::string label, const std::vector<std::string>& items) {
    constexpr size_t kRoom = 80;
    std::string line;
    for (const std::string& item : items) {
      if (!line.empty() && line.size() + item.size() + 2 > kRoom) {
        Field(std::exchange(label, ""), std::exchange(line, ""), ",");
      }
      absl::StrAppend(&line, line.empty() ? "" : ", ", item);
    }
    if (!line.empty()) Field(label, line);
  }

  // The last lines that a child printed.
  void Quote(const std::string& output) {
    const std::vector<std::string> lines = absl::StrSplit(output, '\n', absl::SkipWhitespace());
    for (size_t i = lines.size() - std::min<size_t>(lines.size(), 3); i < lines.size(); ++i) {
      Field("", "| ", absl::ClippedSubstr(lines[i], 0, 200));
    }
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string Text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string List(const Json& values) {
  if (values.empty()) return "none";
  return absl::StrJoin(values, ", ", [](std::string* out, const Json& v) { *out += Text(v); });
}

// "0-3,8"
std::string Ranges(const std::vector<int>& sorted) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    ranges.push_back(first == last ? absl::StrCat(sorted[first])
                                   : absl::StrCat(sorted[first], "-", sorted[last]));
  }
  return absl::StrJoin(ranges, ",");
}

std::string Size(double bytes) {
  if (bytes >= 0x1p30) return absl::StrFormat("%.1f GiB", bytes / 0x1p30);
  return bytes >= 0x1p20 ? absl::StrFormat("%.1f MiB", bytes / 0x1p20)
                         : absl::StrFormat("%.0f KiB", bytes / 0x1p10);
}

void WriteDevice(const Json& device, Page& page) {
  page.Field(device["name"], Text(device["model"]));
  page.Field("  memory", Size(device["total_memory"]),
             device.contains("free_memory") ? ", " + Size(device["free_memory"]) + " free" : "",
             ", ", Size(device["last_level_cache"]), " of cache");
  if (device["lanes"] == 1) {
    page.Field("  threads", Text(device["multiprocessors"]));
  } else {
    page.Field("  architecture", Text(device["architecture"]), ", ",
               Text(device["multiprocessors"]), " multiprocessors, ", Text(device["lanes"]),
               " lanes");
    page.Field("  block", Text(device["max_threads_per_block"]), " threads, ",
               Size(device["shared_memory_per_block"]), " of shared memory");
  }
  if (device.contains("cpus")) {
    const std::string bus = device["pci_bus_id"];
    page.Field("  topology", bus.empty() ? "" : "PCI " + bus + "; ", "NUMA nodes ",
               Ranges(device["numa_nodes"]), "; CPUs ", Ranges(device["cpus"]), "; peers ",
               List(device["peers"]));
  }
  Json has;
  Json lacks;
  for (const auto& feature : device["features"].items()) {
    (feature.value() == true ? has : lacks).push_back(feature.key());
  }
  page.Field("  features", List(has));
  page.Field("  without", List(lacks));
}

void WriteLibraries(const Json& libraries, Page& page) {
  std::set<std::string> shown;
  for (const Json& library : libraries) {
    const bool loads = library["loads"];
    page.Field(library["role"], Text(library["path"]), loads ? " loads" : " FAILS");
    if (!loads) {
      page.Field("", Text(library["error"]));
      page.Quote(library["output"]);
    }
    shown.insert(Text(library["path"]));
    for (const Json& file : library["files"]) {
      if (shown.insert(Text(file)).second) page.Field("", "with ", Text(file));
    }
  }
}

void WriteBackend(const Json& backend, Page& page) {
  page.Line();
  page.Line(Text(backend["name"]), " (", Text(backend["title"]), "): ", Text(backend["status"]));
  if (backend["status"] != "ready") {
    page.Field("because", Text(backend["reason"]));
    page.Quote(backend["output"]);
  }
  for (const Json& sdk : backend["sdks"]) {
    const std::string version = sdk["version"];
    page.Field("SDK", Text(sdk["root"]), version.empty() ? "" : ", version " + version,
               ", found by ", Text(sdk["found_by"]),
               sdk["lacks"].empty() ? "" : "; a build would lack " + List(sdk["lacks"]));
  }
  if (backend["sdks"].empty()) {
    for (const Json& folder : backend["tried"]) {
      page.Field("no SDK in", Text(folder["root"]), ": ", Text(folder["reason"]));
    }
  }
  if (const Json& driver = backend["driver_api_version"]; !backend["api_version"].is_null()) {
    page.Field("API version", Text(backend["api_version"]),
               driver.is_null() ? "" : "; the driver's is " + Text(driver));
  }
  WriteLibraries(backend["libraries"], page);
  for (const Json& device : backend["devices"]) WriteDevice(device, page);
  for (const Json& problem : backend["problems"]) {
    page.Field("PROBLEM", Text(problem["cause"]));
    if (!Text(problem["cure"]).empty()) page.Field("  cure", Text(problem["cure"]));
  }
}

void WriteOperators(const Json& backends, Page& page) {
  // Neighbouring devices with one table share an entry.
  std::vector<std::pair<Json, Json>> tables;
  for (const Json& backend : backends) {
    for (const Json& device : backend["devices"]) {
      const Json table = device.value("operators", Json::object());
      if (tables.empty() || tables.back().first != table) tables.emplace_back(table, Json::array());
      tables.back().second.push_back(device["name"]);
    }
  }
  for (const auto& [table, devices] : tables) {
    page.Line();
    page.Line("operators on ", List(devices));
    if (table.empty()) page.Field("absent", "all, since the kernels do not load");
    for (const char* kind : {"tuned", "portable", "absent"}) {
      std::vector<std::string> names;
      for (const auto& row : table.items()) {
        if (row.value() == kind) names.push_back(row.key());
      }
      page.Wrap(kind, names);
    }
  }
}

}  // namespace

std::string FormatSurvey(const Json& survey) {
  Page page;
  page.Line("Reprise ", Text(survey["version"]), " on ", Text(survey["system"]));
  for (const auto& variable : survey["environment"].items()) {
    page.Line("  ", variable.key(), "=", Text(variable.value()));
  }
  for (const Json& backend : survey["backends"]) WriteBackend(backend, page);
  WriteOperators(survey["backends"], page);
  return page.text();
}

std::string FormatSelfTest(const Json& report) {
  const Json& selftest = report["selftest"];
  Page page;
  for (const Json& device : selftest["devices"]) {
    page.Line();
    page.Line("self-test of ", Text(device["name"]), ": ", Text(device["passed"]), " passed, ",
              Text(device["failed"]), " failed, ", Text(device["skipped"]), " skipped");
    for (const Json& check : device["checks"]) {
      if (check["result"] != "passed") {
        page.Field(check["result"] == "failed" ? "FAILED" : "skipped", Text(check["name"]), ": ",
                   Text(check["detail"]));
      } else if (check.contains("eager_tokens_per_s")) {
        page.Field("timing", Text(check["detail"]));
      }
    }
    if (device["failed"] != 0) page.Quote(device["output"]);
  }
  page.Line();
  for (const Json& backend : report["backends"]) {
    if (backend["status"] == "no device" || backend["status"] == "not built") {
      page.Line(Text(backend["name"]), " was NOT tested: ", Text(backend["status"]));
    }
  }
  page.Line(selftest["passed"] == true ? "No check failed" : "Some checks FAILED",
            ". The report is in ", Text(selftest["report"]));
  return page.text();
}

std::string FormatSymbols(const Json& listing) {
  Page page;
  for (const Json& symbol : listing["symbols"]) {
    page.Line(absl::StrFormat("%-9s", Text(symbol["kind"])), Text(symbol["name"]));
  }
  return page.text();
}

}  // namespace reprise::tool::doctor
