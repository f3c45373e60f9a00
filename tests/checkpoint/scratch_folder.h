// A temporary folder for a test's files.
#ifndef REPRISE_TESTS_CHECKPOINT_SCRATCH_FOLDER_H_
#define REPRISE_TESTS_CHECKPOINT_SCRATCH_FOLDER_H_

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace reprise::test {

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "reprise-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) std::abort();
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const {
    const std::filesystem::path file = *this / name;
    std::filesystem::create_directories(file.parent_path());
    EXPECT_TRUE(std::ofstream(file, std::ios::binary) << bytes) << file;
    return file;
  }

 private:
  std::string path_;
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_CHECKPOINT_SCRATCH_FOLDER_H_
