// One CUDA kernel for every operator: it checks what CUDA checks, and runs the CPU's on twins.
#pragma once

#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "random.h"
#include "strictness.h"

namespace emulated {

// Autograd, autocast and Python's modes have seen the call already. What the CPU's kernel calls in
// turn is hidden from them, as the inside of a CUDA kernel is.
inline void run_on_the_cpu(const OperatorHandle& op, Stack* stack) {
  static const DispatchKeySet seen =
      DispatchKeySet(DispatchKeySet::FULL) -
      DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::Python) -
      DispatchKeySet({DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor});
  impl::ExcludeDispatchKeyGuard hidden(seen);
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

class Kernel final : public OperatorKernel {
 public:
  Kernel(const OperatorHandle& op, bool checks_itself)
      : rules_(op.schema(), checks_itself),
        is_random_(op.hasTag(at::Tag::nondeterministic_seeded)),
        generator_(op.schema().argumentIndexWithName("generator")) {
    const std::string& name = op.schema().name();
    is_softmax_ = name == "aten::_softmax" || name == "aten::_log_softmax";
    is_softmax_backward_ =
        name == "aten::_softmax_backward_data" || name == "aten::_log_softmax_backward_data";
    static const std::set<std::string> narrower_on_cuda = {
        "aten::histc",
        "aten::avg_pool3d",
        "aten::avg_pool3d_backward",
        "aten::_upsample_bilinear2d_aa",
        "aten::_upsample_bilinear2d_aa_backward",
        "aten::multi_margin_loss",
        "aten::multi_margin_loss_backward",
        "aten::multilabel_margin_loss_forward",
        "aten::multilabel_margin_loss_backward",
        "aten::polygamma",
    };
    is_widened_ = narrower_on_cuda.count(name) && !op.schema().is_mutable();
  }

  void operator()(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
    size_t count = op.schema().arguments().size();
    IValue* arguments = stack->data() + stack->size() - count;
    Arguments given(arguments, count);
    Device device = device_of(given);
    require_driver(given, device);
    rules_.check(given, device);

    Twins twins(device);
    for (size_t i = 0; i < count; i++) twins.lower(arguments[i]);
    if (is_random_) {
      run_seeded(op, stack, arguments, device);
    } else if (is_softmax_ || is_softmax_backward_) {
      run_softmax(op, stack, arguments);
    } else if (is_widened_) {
      run_widened(op, stack, arguments);
    } else {
      run_on_the_cpu(op, stack);
    }
    twins.write_back();
    for (auto result = stack->end() - op.schema().returns().size(); result != stack->end(); ++result) {
      twins.raise(*result);
    }
  }

 private:
  static void require_driver(Arguments arguments, Device device) {
    // A call that names its device goes through torch's lazy start, which explains itself.
    for (const IValue& value : arguments) {
      TORCH_CHECK(!(value.isDevice() && Driver::in_bad_fork()),
                  "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
                  "multiprocessing, you must use the 'spawn' start method");
    }
    Driver::require(device.index());
  }

  void run_seeded(const OperatorHandle& op, Stack* stack, IValue* arguments, Device device) const {
    at::Generator from = default_generator(device.index());
    if (generator_) {
      IValue& given = arguments[*generator_];
      if (given.isGenerator() && given.toGenerator().defined()) from = given.toGenerator();
      given = generator_for_a_call(from);
      return run_on_the_cpu(op, stack);
    }
    // Dropout takes no generator, so it borrows the CPU's, which must be left as it was.
    static std::mutex lock;
    std::lock_guard held(lock);
    at::Generator cpu = at::detail::getDefaultCPUGenerator();
    Tensor saved = cpu.get_state();
    auto restore = make_scope_exit([&] { cpu.set_state(saved); });
    uint64_t offset = from.get_offset();
    Tensor lent = generator_for_a_call(from).get_state();
    cpu.set_state(lent);
    run_on_the_cpu(op, stack);
    // Attention without dropout draws nothing, and on CUDA leaves the generator alone.
    if (cpu.get_state().equal(lent)) from.set_offset(offset);
  }

  // Only CUDA's softmax goes from float16 to float32 by itself, and autocast relies on that.
  void run_softmax(const OperatorHandle& op, Stack* stack, IValue* arguments) const {
    if (is_softmax_) {
      if (arguments[2].toBool()) {
        arguments[0] = arguments[0].toTensor().to(kFloat);
        arguments[2] = false;
      }
      return run_on_the_cpu(op, stack);
    }
    ScalarType wanted = arguments[3].toScalarType();
    arguments[3] = arguments[0].toTensor().scalar_type();
    run_on_the_cpu(op, stack);
    stack->back() = stack->back().toTensor().to(wanted);
  }

  // These CUDA kernels take half precision, or for histc integers, and the CPU's do not.
  static void run_widened(const OperatorHandle& op, Stack* stack, IValue* arguments) {
    size_t first = arguments[0].isTensor() ? 0 : 1;  // polygamma's order comes before its tensor
    ScalarType type = arguments[first].toTensor().scalar_type();
    bool counts_integers = op.schema().name() == "aten::histc" && isIntegralType(type, false);
    if (type != kHalf && type != kBFloat16 && !counts_integers) return run_on_the_cpu(op, stack);
    auto convert = [&](size_t count, ScalarType from, ScalarType to) {
      for (auto value = stack->end() - count; value != stack->end(); ++value) {
        if (!value->isTensor() || !value->toTensor().defined()) continue;
        if (value->toTensor().scalar_type() == from) *value = value->toTensor().to(to);
      }
    };
    convert(op.schema().arguments().size(), type, kDouble);
    run_on_the_cpu(op, stack);
    convert(op.schema().returns().size(), kDouble, type);
  }

  Rules rules_;
  bool is_random_, is_softmax_, is_softmax_backward_, is_widened_;
  std::optional<int> generator_;
};

// These touch no element, and the CPU's kernels keep their argument's device.
inline void make_a_view(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

// Which of CUDA's attention kernels serves a call. kernels/ has the two fused ones, without
// dropout. DTensor and context parallelism know attention only by their names.
inline int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                const std::optional<Tensor>& mask, double dropout, bool is_causal,
                                std::optional<double>, bool) {
  bool fusable = dropout == 0 && !(mask && mask->requires_grad());
  for (const Tensor& each : {query, key, value}) {
    fusable = fusable && !each.is_nested() && each.dim() == 4 && each.sym_numel() != 0 &&
              each.sym_stride(3) == 1 && each.sym_size(0) == query.sym_size(0) &&
              each.sym_size(3) == query.sym_size(3);
  }
  if (!fusable) return int64_t(at::SDPBackend::math);
  bool is_half = query.scalar_type() == kHalf || query.scalar_type() == kBFloat16;
  bool is_square = query.sym_size(2) == key.sym_size(2);
  if (at::globalContext().userEnabledFlashSDP() && is_half && !mask && (is_square || !is_causal)) {
    return int64_t(at::SDPBackend::flash_attention);
  }
  if (at::globalContext().userEnabledMemEfficientSDP() && query.scalar_type() != kDouble &&
      query.sym_size(1) == key.sym_size(1)) {
    return int64_t(at::SDPBackend::efficient_attention);
  }
  return int64_t(at::SDPBackend::math);
}

// `check_themselves` are the operators' full names, each between two spaces.
inline void register_kernels(const std::string& check_themselves) {
  // Each has one kernel for all devices, which would look for CUDA code inside.
  const std::set<std::string> also = {"copy_", "convolution", "_convolution", "convolution_backward"};
  const std::set<std::string> views = {"as_strided", "view",         "_reshape_alias",
                                       "unfold",     "view_as_real", "view_as_complex"};
  auto& aten = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const OperatorName& full : Dispatcher::singleton().getAllOpNames()) {
    auto op = Dispatcher::singleton().findSchema(full);
    if (!op || full.getNamespace() != "aten") continue;
    std::string name = toString(full).substr(std::strlen("aten::"));
    if (name == "_nested_tensor_from_mask_left_aligned") continue;  // kernels/ answers it
    if (name == "_fused_sdp_choice") {
      aten.impl(name.c_str(), TORCH_FN(choose_attention));
    } else if (views.count(name)) {
      aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<make_a_view>());
    } else if (op->hasKernelForDispatchKey(DispatchKey::CPU) || also.count(name)) {
      bool checks_itself = check_themselves.find(" " + name + " ") != std::string::npos;
      auto kernel = std::make_unique<Kernel>(*op, checks_itself);
      aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    }
  }
  aten.impl("record_stream", [](Tensor&, Stream) {});
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
}

}  // namespace emulated
