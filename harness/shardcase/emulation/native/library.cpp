// Gives a CPU build of torch a `cuda` device whose memory is the host's and whose kernels are the
// CPU's. It is one translation unit, since torch's headers take most of the time to compile, and it
// needs no header of Python's.
#include <ATen/detail/CUDAHooksInterface.h>

#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "backend.h"
#include "operators.h"

namespace at {

// torch looks this class up by its name, once, so the library must load before torch._C does.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  bool hasCUDA() const override { return deviceCount() > 0; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  std::string showConfig() const override { return "  - An emulated GPU\n"; }
  int getNumGPUs() const override { return deviceCount(); }
  DeviceIndex deviceCount() const override { return emulated::Driver::count(); }
  DeviceIndex current_device() const override { return emulated::current_device; }
  DeviceIndex getCurrentDevice() const override { return emulated::current_device; }
  Device getDeviceFromPtr(void*) const override { return {kCUDA, emulated::current_device}; }
  void deviceSynchronize(DeviceIndex) const override { emulated::finish_collectives(); }
  const Generator& getDefaultGenerator(DeviceIndex index) const override {
    return emulated::default_generator(index);
  }
  Generator getNewGenerator(DeviceIndex index) const override {
    return make_generator<emulated::Generator>(index);
  }
  Allocator* getCUDADeviceAllocator() const override { return &emulated::DeviceMemory::get(); }
  Allocator* getPinnedMemoryAllocator() const override { return &emulated::PinnedMemory::get(); }
  bool isPinnedPtr(const void* block) const override {
    return emulated::PinnedMemory::get().holds(block);
  }
};
REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace at

namespace c10d {

// DDP's logger needs a timer for the model's device.
struct EmulatedTimer final : Timer {
  explicit EmulatedTimer(c10::Device) {}
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};
C10_REGISTER_TYPED_CLASS(TimerRegistry, c10::kCUDA, EmulatedTimer)

}  // namespace c10d

namespace emulated {

C10_REGISTER_GUARD_IMPL(CUDA, DeviceGuard);

void resize_storage(Storage storage, int64_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  DataPtr fresh = DeviceMemory::get().allocate_on(storage.device(), bytes);
  if (storage.data() && bytes > 0) {
    std::memcpy(fresh.get(), storage.data(), std::min<size_t>(bytes, storage.nbytes()));
  }
  storage.set_data_ptr_noswap(std::move(fresh));
  storage.set_nbytes(bytes);
}

TORCH_LIBRARY(emulated, library) {
  library.def("default_generator", [](int64_t index) { return default_generator(index); });
  library.def("resize_storage", resize_storage);
  library.def("attach_backend", attach_backend);
}

}  // namespace emulated

// Called through ctypes, some of them while torch is still being imported.
extern "C" {

void install(const char* check_themselves) {
  c10::SetAllocator(c10::kCUDA, &emulated::DeviceMemory::get());
  at::setHostAllocator(c10::kCUDA, &emulated::PinnedMemory::get());
  emulated::register_kernels(check_themselves);
}

void wake() { emulated::Driver::wake(); }
int device_count() { return emulated::Driver::count(); }
int number_in_the_node(int index) { return emulated::Driver::visible()[index]; }
int in_bad_fork() { return emulated::Driver::in_bad_fork(); }

}  // extern "C"
