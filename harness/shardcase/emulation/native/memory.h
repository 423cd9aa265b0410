// The GPUs' memory and pinned memory. Both are the host's, with a record of who holds what.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>
#include <set>

#include "devices.h"

namespace emulated {

constexpr size_t kMemoryOfAGpu = 80ull << 30;

// It counts tensors as CUDA's allocator does, but caches nothing: what is reserved is in use.
class DeviceMemory final : public DeviceAllocator {
 public:
  // Makes what a CPU kernel has allocated a GPU's, without a copy.
  DataPtr adopt(const Storage& host, Device device) {
    auto* block = new Block{host, device.index(), host.nbytes()};
    count(*block, &CachingAllocator::Stat::increase);
    return {host.mutable_data(), block, release, device};
  }

  // What keeps the memory of a GPU's storage alive, even if that storage is resized to nothing.
  static Storage owner_of(const Storage& gpu) {
    auto* block = gpu.data_ptr().cast_context<Block>(release);
    return block ? block->host : gpu;
  }

  DataPtr allocate_on(Device device, size_t bytes) {
    return adopt(Storage(Storage::use_byte_size_t(), bytes, GetCPUAllocator()), device);
  }
  DataPtr allocate(size_t bytes) override { return allocate_on({kCUDA, current_device}, bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(MempoolId_t) override {}
  void recordStream(const DataPtr&, Stream) override {}

  CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    std::lock_guard held(lock_);
    const Use& use = uses_[index];
    CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0] = stats.segment[0] = stats.active[0] = use.blocks;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = stats.active_bytes[0] = use.bytes;
    stats.requested_bytes[0] = use.requested;
    return stats;
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    reset(index, &CachingAllocator::Stat::reset_accumulated);
  }
  void resetPeakStats(DeviceIndex index) override {
    reset(index, &CachingAllocator::Stat::reset_peak);
  }
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
    std::lock_guard held(lock_);
    return {kMemoryOfAGpu - std::min<size_t>(uses_[index].bytes.current, kMemoryOfAGpu),
            kMemoryOfAGpu};
  }

  // Never destroyed, since tensors outlive static objects.
  static DeviceMemory& get() {
    static auto* memory = new DeviceMemory;
    return *memory;
  }

 private:
  struct Block {
    Storage host;
    DeviceIndex device;
    size_t bytes;
  };
  struct Use {
    CachingAllocator::Stat blocks, bytes, requested;
  };

  static void release(void* context) {
    std::unique_ptr<Block> block(static_cast<Block*>(context));
    get().count(*block, &CachingAllocator::Stat::decrease);
  }

  void count(const Block& block, void (CachingAllocator::Stat::*change)(size_t)) {
    if (block.bytes == 0 || Driver::in_bad_fork()) return;  // a child may inherit a held lock
    std::lock_guard held(lock_);
    Use& use = uses_[block.device];
    (use.blocks.*change)(1);
    (use.bytes.*change)((block.bytes + 511) / 512 * 512);
    (use.requested.*change)(block.bytes);
  }

  void reset(DeviceIndex index, void (CachingAllocator::Stat::*change)()) {
    std::lock_guard held(lock_);
    Use& use = uses_[index];
    for (auto* stat : {&use.blocks, &use.bytes, &use.requested}) (stat->*change)();
  }

  std::mutex lock_;
  std::map<DeviceIndex, Use> uses_;
};

class PinnedMemory final : public at::HostAllocator {
 public:
  DataPtr allocate(size_t bytes) override {
    Driver::require(0);
    void* block = c10::alloc_cpu(std::max<size_t>(bytes, 1));
    std::lock_guard held(lock_);
    blocks_.insert(block);
    return {block, block, release, kCPU};
  }
  bool holds(const void* block) {
    std::lock_guard held(lock_);
    return blocks_.count(block);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool record_event(void*, void*, Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  static PinnedMemory& get() {
    static auto* memory = new PinnedMemory;
    return *memory;
  }

 private:
  static void release(void* block) {
    std::lock_guard held(get().lock_);
    get().blocks_.erase(block);
    c10::free_cpu(block);
  }

  std::mutex lock_;
  std::set<const void*> blocks_;
};

}  // namespace emulated
