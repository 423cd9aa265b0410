// Which GPUs there are, and their streams and events.
//
// A kernel has ended by the time that its call returns, so a stream is only a name and an event
// only a time. Collectives alone stay in flight.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <sstream>
#include <vector>

namespace emulated {

using namespace c10;

constexpr int kGpusInANode = 8;
// The most that CUDA_VISIBLE_DEVICES may name, for a layout with larger nodes.
constexpr int kMostGpus = 127;

void finish_collectives();

[[noreturn]] inline void cuda_error(int code, const std::string& what) {
  throw AcceleratorError({__func__, __FILE__, __LINE__}, code, "CUDA error: " + what);
}

// The driver reads CUDA_VISIBLE_DEVICES as it wakes, and is useless to a child forked after that.
class Driver {
 public:
  // The node's number for each GPU that this process sees.
  static std::vector<int> visible() { return awake_ ? visible_ : listed(); }

  static DeviceIndex count() { return awake_ ? visible_.size() : listed().size(); }

  static bool in_bad_fork() { return in_bad_fork_; }

  static void wake() {
    if (awake_) return;
    static std::mutex lock;
    std::lock_guard held(lock);
    if (awake_) return;
    visible_ = listed();
    pthread_atfork(nullptr, nullptr, [] { in_bad_fork_ = true; });
    awake_ = true;
  }

  static void require(DeviceIndex index) {
    if (in_bad_fork_) cuda_error(3, "initialization error");
    wake();
    TORCH_CHECK(count() > 0, "No CUDA GPUs are available");
    if (index >= count()) cuda_error(101, "invalid device ordinal");
  }

 private:
  static std::vector<int> listed() {
    std::vector<int> numbers;
    const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!variable) {
      for (int number = 0; number < kGpusInANode; number++) numbers.push_back(number);
      return numbers;
    }
    // As with CUDA, the list ends at the first entry that names no GPU.
    std::istringstream entries(variable);
    int number;
    char comma;
    while (entries >> number && number >= 0 && number < kMostGpus) {
      if (std::count(numbers.begin(), numbers.end(), number)) return {};
      numbers.push_back(number);
      entries >> comma;
    }
    return numbers;
  }

  static inline std::atomic<bool> awake_ = false;
  static inline bool in_bad_fork_ = false;
  static inline std::vector<int>& visible_ = *new std::vector<int>;
};

inline thread_local DeviceIndex current_device = 0;
inline thread_local std::array<StreamId, kMostGpus> current_streams = {};

inline Device indexed(Device device) {
  return device.has_index() ? device : Device(kCUDA, current_device);
}

struct DeviceGuard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return Driver::count(); }

  Device getDevice() const override { return {kCUDA, current_device}; }
  void uncheckedSetDevice(Device to) const noexcept override {
    current_device = indexed(to).index();
  }
  void setDevice(Device to) const override {
    Driver::require(to.index());
    uncheckedSetDevice(to);
  }
  Device exchangeDevice(Device to) const override {
    Device old = getDevice();
    setDevice(to);
    return old;
  }

  Stream getStream(Device on) const override {
    return Stream(Stream::UNSAFE, indexed(on), current_streams[indexed(on).index()]);
  }
  Stream getDefaultStream(Device on) const override { return Stream(Stream::DEFAULT, indexed(on)); }
  Stream getNewStream(Device on, int) const override {
    static std::atomic<StreamId> made = 0;
    return Stream(Stream::UNSAFE, indexed(on), ++made);
  }
  Stream getStreamFromGlobalPool(Device on, bool) const override { return getNewStream(on, 0); }
  Stream exchangeStream(Stream stream) const override {
    Stream old = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return old;
  }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override { finish_collectives(); }

  // The handle of an event is the time of its record, in nanoseconds.
  void record(void** event, const Stream&, DeviceIndex, EventFlag) const override {
    std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    *event = reinterpret_cast<void*>(now.count());
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return (reinterpret_cast<intptr_t>(end) - reinterpret_cast<intptr_t>(start)) / 1e6;
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};

}  // namespace emulated
