// The GPUs' generators. As on CUDA, the state is a seed and an offset, which DTensor and Megatron
// edit. The numbers themselves are the CPU's, from a generator that is seeded anew for each call.
#pragma once

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <map>

#include "devices.h"

namespace emulated {

class Generator final : public GeneratorImpl {
 public:
  explicit Generator(DeviceIndex index)
      : GeneratorImpl({kCUDA, index}, DispatchKeySet(DispatchKey::CUDA)) {}

  uint64_t current_seed() const override { return state_->seed; }
  void set_current_seed(uint64_t seed) override { *state_ = {seed, 0}; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return current_seed();
  }
  uint64_t get_offset() const override { return state_->offset; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state_->offset = offset;
  }

  intrusive_ptr<TensorImpl> get_state() const override {
    at::Tensor bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.data_ptr(), state_.get(), sizeof(State));
    return bytes.getIntrusivePtr();
  }
  void set_state(const TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    // A seed alone is the older form, which CUDA still takes.
    TORCH_CHECK(bytes.numel() == sizeof(State) || bytes.numel() == sizeof(uint64_t),
                "RNG state is wrong size");
    state_->offset = 0;
    std::memcpy(state_.get(), bytes.data(), bytes.numel());
  }

  // These two share the state instead of copying it.
  intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
    auto other = make_intrusive<Generator>(device_.index());
    other->state_ = state_;
    return other;
  }
  void graphsafe_set_state(const intrusive_ptr<GeneratorImpl>& other) override {
    TORCH_CHECK(other->device().is_cuda(), "Expected a CUDA Generator");
    state_ = static_cast<const Generator&>(*other).state_;
  }

 private:
  struct State {
    uint64_t seed = default_rng_seed_val, offset = 0;
  };

  GeneratorImpl* clone_impl() const override {
    auto* copy = new Generator(device_.index());
    *copy->state_ = *state_;
    return copy;
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

inline const at::Generator& default_generator(DeviceIndex index) {
  static auto& all = *new std::map<DeviceIndex, at::Generator>;
  static std::mutex lock;
  std::lock_guard held(lock);
  if (index < 0) index = current_device;
  if (!all.count(index)) all[index] = at::make_generator<Generator>(index);
  return all[index];
}

// SplitMix64's finaliser, so that neighbouring seeds and offsets give unrelated numbers.
inline uint64_t mixed(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// The CPU generator for one call of an operator. It moves `from` on.
inline at::Generator generator_for_a_call(at::Generator from) {
  TORCH_CHECK(from.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              from.device().type(), "'");
  std::lock_guard held(from.mutex());
  uint64_t offset = from.get_offset();
  from.set_offset(offset + 4);
  return at::detail::createCPUGenerator(mixed(mixed(from.current_seed() + 1) + offset));
}

}  // namespace emulated
