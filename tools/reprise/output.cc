#include "output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace reprise::tool {

absl::Status Print(absl::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return Error(Code::kUnavailable, "cannot write the output: ", std::strerror(errno));
}

absl::Status PrintJson(const nlohmann::json& value) {
  // A path need not be UTF-8.
  return Print(value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void PrintNote(absl::string_view message) {
  std::string line(message);
  std::replace_if(line.begin(), line.end(), absl::ascii_iscntrl, ' ');
  absl::FPrintF(stderr, "%s\n", line);
}

ProgressBar::~ProgressBar() {
  if (line_is_open_) std::fputc('\n', stderr);
}

void ProgressBar::Show(const decode::DownloadProgress& progress) {
  constexpr int kWidth = 30;
  const double done = static_cast<double>(progress.done_bytes) / 1e6;
  const double total = static_cast<double>(progress.total_bytes) / 1e6;
  const double share = progress.finished ? 1 : total > 0 ? std::min(done / total, 1.0) : 0;
  const std::string line = absl::StrFormat("[%-*s] %3.0f%% %7.1f MB  %s", kWidth,
                                           std::string(static_cast<size_t>(share * kWidth), '#'),
                                           100 * share, done, progress.file);
  if (isatty(STDERR_FILENO) != 0) {
    absl::FPrintF(stderr, "\r%s%s", line, progress.finished ? "\n" : "");
    line_is_open_ = !progress.finished;
    return;
  }
  const int tenths = std::min(static_cast<int>(share * 10), 9);
  if (progress.finished || (share < 1 && tenths > logged_tenths_)) PrintNote(line);
  logged_tenths_ = progress.finished ? 0 : tenths;
}

std::string DescribeGraphs(const GraphCacheStats& stats) {
  const uint64_t steps = stats.eager_runs + stats.replays;
  if (stats.replays > 0) {
    return absl::StrCat("graph replay in ", stats.replays, " of ", steps, " steps");
  }
  return stats.eager_reason.empty() ? "eager" : "eager, because " + stats.eager_reason;
}

nlohmann::json GraphsAsJson(const GraphCacheStats& stats) {
  return {{"eager_runs", stats.eager_runs}, {"captures", stats.captures},
          {"replays", stats.replays},       {"graphs", stats.graphs},
          {"bytes", stats.bytes},           {"eager_reason", stats.eager_reason}};
}

}  // namespace reprise::tool
