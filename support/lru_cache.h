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

  // A value that the key has already stays. Gives the one that made room, if
  // any.
  std::optional<T> Insert(const std::string& key, T value) {
    const std::scoped_lock lock(mutex_);
    if (positions_.contains(key)) return std::nullopt;
    positions_[key] = entries_.emplace(entries_.begin(), key, std::move(value));
    if (entries_.size() <= capacity_) return std::nullopt;
    positions_.erase(entries_.back().first);
    T evicted = std::move(entries_.back().second);
    entries_.pop_back();
    return evicted;
  }

  size_t size() const {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

  // `visit` must not use the cache.
  template <typename Visitor>
  void ForEach(Visitor visit) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, value] : entries_) visit(value);
  }

 private:
  using Entries = std::list<std::pair<std::string, T>>;

  size_t capacity_;
  mutable std::mutex mutex_;
  Entries entries_;  // The latest first.
  std::map<std::string, typename Entries::iterator> positions_;
};

}  // namespace sednn
