// Reprise's side of benchmarks/operators/run.py. Given a device's name, it answers each line of
// JSON on its input, as torch_side.py does. With --list after the name, it prints the cases as
// JSON.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <string_view>

#include "harness/suite.h"
#include "nlohmann/json.hpp"
#include "reprise/runtime.h"

namespace reprise::benchmarks {
namespace {

using Json = nlohmann::json;

// A rotation spans this many times the last-level cache, unless that takes too many copies.
constexpr size_t kCacheMultiple = 4;
constexpr size_t kMostCopies = 128;
constexpr double kLongestRotation = 25;  // Milliseconds.

bool IsCpu(std::string_view device) { return device.substr(0, 3) == "cpu"; }

Json ListCases(const std::vector<Benchmark>& all) {
  constexpr const char* kKinds[] = {"decode", "large", "odd"};
  Json cases = Json::array();
  for (const Benchmark& benchmark : all) {
    Json parameters = Json::array();
    for (const Parameter& parameter : benchmark.parameters) {
      const Json value = std::visit([](const auto& held) { return Json(held); }, parameter.value);
      parameters.push_back(Json::array({parameter.name, value}));
    }
    cases.push_back({{"index", cases.size()},
                     {"operator", benchmark.name},
                     {"kind", kKinds[static_cast<int>(benchmark.kind)]},
                     {"parameters", parameters}});
  }
  return cases;
}

// The median milliseconds of `samples` runs of `work`, which are queued without a pause.
absl::StatusOr<double> MedianTime(StreamView stream, int samples, Graph::Body work) {
  std::vector<Event> marks;
  for (int i = 0; i <= samples; ++i) {
    REPRISE_ASSIGN_OR_RETURN(Event mark, Event::Create(stream.device(), EventTiming::kOn));
    marks.push_back(std::move(mark));
  }
  for (int i = 0; i <= samples; ++i) {
    if (i > 0) REPRISE_RETURN_IF_ERROR(work());
    REPRISE_RETURN_IF_ERROR(marks[i].Record(stream));
  }
  REPRISE_RETURN_IF_ERROR(stream.Synchronize());
  std::vector<double> times(samples);
  for (int i = 0; i < samples; ++i) {
    REPRISE_ASSIGN_OR_RETURN(times[i], marks[i + 1].MillisecondsSince(marks[i]));
  }
  std::sort(times.begin(), times.end());
  return times[samples / 2];
}

// How many times `each` fits into `budget`, within limits.
int Fitting(double budget, double each, double fewest, double most) {
  return static_cast<int>(std::clamp(budget / std::max(each, 1e-6), fewest, most));
}

size_t CopiesOf(const Benchmark& benchmark, const Operands& first, Device device) {
  if (benchmark.kind != Kind::kLarge && !first.cold()) return 1;
  const size_t held = std::max<size_t>(first.allocated_bytes(), 1);
  const size_t touched = first.moved_bytes() > 0 ? std::min(first.moved_bytes(), held) : held;
  const size_t wanted = (kCacheMultiple * device.properties().last_level_cache - 1) / touched + 1;
  const size_t room = device.properties().total_memory / 4 / held;
  return std::max<size_t>(std::min({wanted, room, kMostCopies}), 1);
}

// `budget` is in milliseconds. With none, the case runs one eager call.
absl::StatusOr<Json> Measure(StreamView stream, const Benchmark& benchmark, double budget) {
  Operands operands(stream);
  std::vector<Call> copies = {benchmark.make(operands)};
  REPRISE_RETURN_IF_ERROR(operands.status());

  const auto once = [&] { return copies[0](stream); };
  if (budget > 0) REPRISE_RETURN_IF_ERROR(once());
  REPRISE_ASSIGN_OR_RETURN(double each, MedianTime(stream, 1, once));
  size_t count = budget > 0 ? CopiesOf(benchmark, operands, stream.device()) : 1;
  // A CPU that needs longer than this to go round the copies is not waiting for memory.
  if (IsCpu(stream.device().backend())) {
    count = Fitting(kLongestRotation, each, 1, static_cast<double>(count));
  }
  while (copies.size() < count) copies.push_back(benchmark.make(operands));
  REPRISE_RETURN_IF_ERROR(operands.status());
  if (budget > 0) {
    const size_t calls = (Fitting(budget / 8, each, 1, 256) + count - 1) / count * count;
    const auto all = [&]() -> absl::Status {
      for (size_t i = 0; i < calls; ++i) REPRISE_RETURN_IF_ERROR(copies[i % count](stream));
      return absl::OkStatus();
    };
    REPRISE_ASSIGN_OR_RETURN(const Graph graph, Graph::Capture(stream, all));
    const auto replay = [&] { return graph.Launch(stream); };
    REPRISE_ASSIGN_OR_RETURN(const double first, MedianTime(stream, 1, replay));
    REPRISE_ASSIGN_OR_RETURN(each, MedianTime(stream, Fitting(budget, first, 3, 15), replay));
    each /= static_cast<double>(calls);
  }
  return Json{{"microseconds", 1e3 * each},
              {"bytes", operands.moved_bytes()},
              {"copies", count},
              {"threads", stream.device().properties().multiprocessors},
              {"device", stream.device().properties().name}};
}

absl::Status Serve(const char* device_name, const std::vector<Benchmark>& all) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, Device::Open(device_name));
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const absl::StatusOr<Json> result = Measure(stream, all.at(request.at("index").get<size_t>()),
                                                request.at("milliseconds").get<double>());
    // A fault spoils the device for this process, so the caller must start another.
    REPRISE_RETURN_IF_ERROR(stream.Synchronize());
    if (device.pool().stats().reserved_bytes > device.properties().total_memory / 4) {
      REPRISE_RETURN_IF_ERROR(device.pool().Trim());
    }
    std::cout << (result.ok() ? *result : Json{{"error", absl::StrCat(result.status().message())}})
              << "\n"
              << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise::benchmarks

int main(int argc, char** argv) try {
  const bool lists = argc == 3 && std::string_view(argv[2]) == "--list";
  if (argc != 2 && !lists) {
    std::cerr << "Run benchmarks/operators/run.py, which drives this program.\n";
    return 2;
  }
  const auto all = reprise::benchmarks::AllBenchmarks(reprise::benchmarks::IsCpu(argv[1]));
  if (lists) {
    std::cout << reprise::benchmarks::ListCases(all) << "\n";
    return 0;
  }
  const absl::Status status = reprise::benchmarks::Serve(argv[1], all);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
