#include "decode/checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace reprise::decode {

absl::StatusOr<File> File::Open(const std::string& path, int flags) {
  File file(-1, path);
  file.fd_ = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (file.fd_ >= 0) return file;
  if ((flags & O_CREAT) != 0) return file.LastError(Code::kUnavailable, "write");
  if (errno != ENOENT && errno != ENOTDIR) return file.LastError(Code::kBadFile, "open");
  absl::Status absent = file.LastError(Code::kNotFound, "open");
  std::error_code not_a_link;
  const std::string target = std::filesystem::read_symlink(path, not_a_link);
  if (not_a_link) return absent;
  return Error(Code::kBadFile, path, " is a link to ", target,
               ", which is missing; download the file again, or copy its folder with `cp -rL`");
}

absl::StatusOr<File> File::OpenRegular(const std::string& path) {
  // O_NONBLOCK keeps a named pipe from hanging the call, and does nothing to a regular file.
  REPRISE_ASSIGN_OR_RETURN(File file, Open(path, O_RDONLY | O_NONBLOCK));
  REPRISE_RETURN_IF_ERROR(file.Size().status());
  return file;
}

File File::StandardInput() { return {fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "standard input"}; }

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<size_t> File::Size() const {
  struct stat info = {};
  if (fstat(fd_, &info) != 0) return LastError(Code::kBadFile, "examine");
  if (!S_ISREG(info.st_mode)) return Error(Code::kBadFile, path_, " is not a regular file");
  return static_cast<size_t>(info.st_size);
}

absl::Status File::ReadAt(size_t offset, size_t bytes, void* out) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(fd_, static_cast<char*>(out) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return LastError(Code::kBadFile, "read");
    if (count == 0) {
      return Error(Code::kBadFile, path_, " became shorter while it was being read; try again");
    }
    done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Write(absl::string_view data) const {
  while (!data.empty()) {
    const ssize_t count = write(fd_, data.data(), data.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return LastError(Code::kUnavailable, "write");
    data.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::LastError(Code code, absl::string_view action) const {
  const std::string reason = std::generic_category().message(errno);
  return Error(code, "cannot ", action, " ", path_, ": ", reason);
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  REPRISE_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  return ReadFile(file, max_bytes);
}

absl::StatusOr<std::string> ReadFile(const File& file, size_t max_bytes) {
  const auto too_long = [&] {
    return Error(Code::kBadFile, file.path(), " is longer than the limit of ", max_bytes, " bytes");
  };
  const size_t size = file.Size().value_or(0);  // A pipe has none.
  if (size > max_bytes) return too_long();
  std::string text;
  text.reserve(size);
  std::vector<char> block(size_t{1} << 16);
  while (true) {
    const ssize_t count = read(file.fd(), block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return file.LastError(Code::kBadFile, "read");
    if (count == 0) return text;
    if (text.size() + count > max_bytes) return too_long();
    text.append(block.data(), count);
  }
}

bool PathExists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool IsRegularFile(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool IsDirectory(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

bool StaysInFolder(absl::string_view name) {
  for (absl::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::none_of(name.begin(), name.end(), absl::ascii_iscntrl);
}

absl::Status CheckNotLfsPointer(absl::string_view start) {
  if (!absl::StartsWith(start, "version https://git-lfs")) return absl::OkStatus();
  return Error(Code::kBadFile,
               "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder");
}

absl::Status CheckPlainText(absl::string_view start) {
  if (absl::StartsWith(start, "\xFF\xFE") || absl::StartsWith(start, "\xFE\xFF")) {
    return Error(Code::kBadFile, "the text is UTF-16; save it as UTF-8");
  }
  return CheckNotLfsPointer(start);
}

}  // namespace reprise::decode
