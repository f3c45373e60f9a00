// A timeline in the Trace Event format, which Perfetto and chrome://tracing open.
#ifndef REPRISE_RUNTIME_TRACE_FILE_H_
#define REPRISE_RUNTIME_TRACE_FILE_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "reprise/status.h"

namespace reprise::internal {

// The file is whole JSON after every event, so a crash loses nothing. Times are microseconds.
// Threads: any.
class TraceFile {
 public:
  struct Track {
    std::string group;
    std::string name;
  };

  explicit TraceFile(const std::string& path);

  const absl::Status& status() const { return status_; }

  void WriteSpan(const Track& track, absl::string_view name, SourceLocation where, double start,
                 double duration);
  void WriteCounter(const Track& track, double time, uint64_t value);

 private:
  int GroupId(const std::string& group);
  int TrackId(const Track& track);
  void Append(absl::string_view fields);

  absl::Status status_;
  const int descriptor_;
  const pid_t process_;

  std::mutex mutex_;
  off_t end_ = 0;  // Where the closing bracket starts.
  std::map<std::string, int> groups_;
  std::map<std::pair<std::string, std::string>, int> tracks_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_TRACE_FILE_H_
