#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "engine/weights/source.h"

// The files of --weight-cache-dir. An entry is KEY.moraine-weights with KEY.moraine-note, and is
// KEY.moraine-partial while it is written. Nothing else in the folder is touched, nor another user's entries.
namespace moraine {

struct CacheNote {
  static constexpr int kVersion = 1;

  std::string origin;    // of the model
  std::string contents;  // a digest of the model's files and of the program
  KnownFile weights;
  std::map<std::string, KnownFile> sources;  // by path

  bool operator==(const CacheNote&) const = default;
};

class CacheFolder {
 public:
  // The sole right to write an entry. What is not published is removed.
  class Claim {
   public:
    // Waits for any other run that has it.
    explicit Claim(const std::filesystem::path& path);
    ~Claim();

    const File& file() const { return *file_; }

   private:
    std::unique_ptr<File> file_;
  };

  struct Entry {
    CacheNote note;
    std::unique_ptr<const File> weights;
  };

  // Makes it if it is not there.
  explicit CacheFolder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // By key.
  std::map<std::string, CacheNote> notes() const;

  std::optional<Entry> find(const std::string& key) const;
  Claim claim(const std::string& key) const;
  void remove(const std::string& key) const;

  // Makes the claim's file the entry's weights. Their stamp goes into the note.
  std::unique_ptr<const File> publish(const std::string& key, const Claim& claim, CacheNote note) const;

  // Notes that an entry was used. A folder that cannot be written is left as it is.
  void refresh(const std::string& key, const CacheNote& note) const;

  // Removes what killed runs have left, and entries that were not used for a month.
  void sweep() const;

 private:
  class Lock;

  std::filesystem::path file_of(const std::string& key, std::string_view ending) const;
  std::optional<CacheNote> read_note(const std::string& key) const;
  bool write_note(const std::string& key, const CacheNote& note) const;
  void remove_unlocked(const std::string& key) const;

  std::filesystem::path path_;
};

}  // namespace moraine
