// A twin is a CPU tensor over the memory of a GPU's tensor, which a CPU kernel can work on.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>

#include "memory.h"

namespace emulated {

using at::Tensor;

// A tensor with the shape and flags of `like`, on the device of `storage`.
inline Tensor laid_over(const Storage& storage, const Tensor& like) {
  DispatchKeySet keys(storage.device().is_cpu() ? DispatchKey::CPU : DispatchKey::CUDA);
  if (like._is_zerotensor()) keys = keys.add(DispatchKey::ZeroTensor);
  Tensor made = at::detail::make_tensor<TensorImpl>(Storage(storage), keys, like.dtype());
  made.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  if (like.is_conj()) made._set_conj(true);
  if (like.is_neg()) made._set_neg(true);
  return made;
}

inline Storage twin_of(const Storage& gpu) {
  void* memory = gpu.mutable_data();
  auto release = [](void* owner) { delete static_cast<Storage*>(owner); };
  DataPtr data(memory, new Storage(DeviceMemory::owner_of(gpu)), release, kCPU);
  return Storage(Storage::use_byte_size_t(), gpu.nbytes(), std::move(data), GetCPUAllocator(),
                 gpu.resizable());
}

// The twins of one call's arguments, and the way back for its results. Arguments that share
// memory have twins that share it, so a kernel's checks for overlap still hold.
class Twins {
 public:
  explicit Twins(Device device) : device_(device) {}

  void lower(IValue& value) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      value = Device(kCPU);
    } else if (value.isStorage() && value.toStorage().device().is_cuda()) {
      value = lowered_storage(value.toStorage());
    } else {
      change_tensors(value, &Twins::lowered);
    }
  }

  void raise(IValue& value) { change_tensors(value, &Twins::raised); }

  // A kernel may have grown a storage, or given a tensor another shape or storage.
  void write_back() {
    for (auto& [gpu, cpu] : storages_) {
      if (cpu.data() == gpu.data()) continue;
      gpu.set_data_ptr_noswap(DeviceMemory::get().adopt(cpu, gpu.device()));
      gpu.set_nbytes(cpu.nbytes());
    }
    for (auto& [given, cpu] : tensors_) {
      if (given.is_same(cpu)) continue;
      TensorImpl* gpu = given.unsafeGetTensorImpl();
      Storage storage = raised_storage(cpu.storage());
      if (!storage.is_alias_of(given.storage())) gpu->set_storage_keep_dtype(storage);
      if (given.sizes() != cpu.sizes() || given.strides() != cpu.strides() ||
          given.storage_offset() != cpu.storage_offset()) {
        gpu->set_sizes_and_strides(cpu.sizes(), cpu.strides(), cpu.storage_offset());
      }
    }
  }

 private:
  void change_tensors(IValue& value, Tensor (Twins::*change)(const Tensor&)) {
    if (value.isTensor()) {
      value = (this->*change)(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      auto list = value.toList().copy();
      for (size_t i = 0; i < list.size(); i++) {
        IValue item = list.get(i);
        change_tensors(item, change);
        list.set(i, std::move(item));
      }
      value = std::move(list);
    }
  }

  Storage lowered_storage(const Storage& gpu) {
    for (auto& [known, cpu] : storages_) {
      if (known.is_alias_of(gpu)) return cpu;
    }
    return storages_.emplace_back(gpu, twin_of(gpu)).second;
  }

  Storage raised_storage(const Storage& cpu) {
    for (auto& [gpu, known] : storages_) {
      if (known.is_alias_of(cpu)) return gpu;
    }
    DeviceMemory& memory = DeviceMemory::get();
    Storage gpu(Storage::use_byte_size_t(), cpu.nbytes(), memory.adopt(cpu, device_), &memory, true);
    return storages_.emplace_back(gpu, cpu).first;
  }

  Tensor lowered(const Tensor& given) {
    if (!given.defined()) return given;
    for (auto& [known, cpu] : tensors_) {
      if (known.is_same(given)) return cpu;
    }
    Tensor cpu = given.is_cuda() ? laid_over(lowered_storage(given.storage()), given) : given;
    return tensors_.emplace_back(given, cpu).second;
  }

  Tensor raised(const Tensor& result) {
    if (!result.defined()) return result;
    for (auto& [given, cpu] : tensors_) {
      if (cpu.is_same(result)) return given;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(
        result.layout() == kStrided && !result.is_nested() && !result.is_quantized(),
        "The emulated GPU cannot run a kernel for sparse, nested or quantized tensors.");
    return laid_over(raised_storage(result.storage()), result);
  }

  Device device_;
  // Each pair is what the caller has, and what the kernel is given.
  SmallVector<std::pair<Storage, Storage>, 6> storages_;
  SmallVector<std::pair<Tensor, Tensor>, 6> tensors_;
};

}  // namespace emulated
