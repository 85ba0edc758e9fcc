#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace sednn {

// Keeps the values that were used last. Thread-safe.
template <typename T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::optional<T> Find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = positions_.find(key);
    if (found == positions_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  bool full() {
    const std::scoped_lock lock(mutex_);
    return entries_.size() == capacity_;
  }

  // A value that the key has already stays.
  void Insert(const std::string& key, T value) {
    const std::scoped_lock lock(mutex_);
    if (positions_.contains(key)) return;
    positions_[key] = entries_.emplace(entries_.begin(), key, std::move(value));
    if (entries_.size() <= capacity_) return;
    positions_.erase(entries_.back().first);
    entries_.pop_back();
  }

 private:
  using Entries = std::list<std::pair<std::string, T>>;

  size_t capacity_;
  std::mutex mutex_;
  Entries entries_;  // The latest first.
  std::map<std::string, typename Entries::iterator> positions_;
};

}  // namespace sednn
