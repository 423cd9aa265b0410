// What CUDA's kernels refuse and the CPU's would accept, in torch's own words.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/op_registration/adaption.h>

#include <set>

#include "twins.h"

namespace emulated {

using Arguments = ArrayRef<IValue>;

template <typename Visit>
void each_tensor(const IValue& value, Visit visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return;
  for (const IValue& item : value.toListRef()) {
    if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  }
}

// The GPU that a call runs on.
inline Device device_of(Arguments arguments) {
  std::optional<Device> found;
  for (const IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().is_cuda()) return indexed(value.toDevice());
    each_tensor(value, [&](const Tensor& tensor) {
      if (!found && tensor.is_cuda()) found = tensor.device();
    });
  }
  if (found) return *found;
  // Only a storage or a generator is left to have brought the call here.
  for (const IValue& value : arguments) {
    TORCH_CHECK(!value.isGenerator(), "Expected a 'cpu' device type for generator but found 'cuda'");
  }
  return Device(kCUDA, current_device);
}

// The rules of one operator. They are looked up once, as its kernel is registered.
class Rules {
 public:
  // `checks_itself` is torch's `device_check: NoCheck`.
  Rules(const FunctionSchema& schema, bool checks_itself) : schema_(schema) {
    std::string name = schema.name().substr(std::strlen("aten::"));
    wrapper_ = "wrapper_CUDA_" + schema.overload_name() + "_" + name;
    if (name == "copy_" || name == "is_set_to" || name == "fill_") {
      devices_ = &Rules::allow_any;
    } else if (name == "index" || name == "_index_put_impl_") {
      devices_ = &Rules::allow_indices_on_the_cpu;
    } else if (name == "set_") {
      devices_ = &Rules::require_storage_on_the_device;
    } else if (name == "convolution" || name == "_convolution") {
      devices_ = &Rules::require_weight_on_the_device;
    } else if (checks_itself) {
      devices_ = &Rules::allow_scalars_on_the_cpu;
    }
    static const std::map<std::string, std::string> products = {
        {"mm", "addmm_cuda"},    {"addmm", "addmm_cuda"},       {"bmm", "baddbmm_cuda"},
        {"baddbmm", "baddbmm_cuda"}, {"addmv", "addmv_impl_cuda"}, {"dot", "dot"}};
    if (products.count(name)) product_ = products.at(name);
    is_layer_norm_ = name == "native_layer_norm";
  }

  void check(Arguments arguments, Device device) const {
    (this->*devices_)(arguments, device);
    if (!product_.empty()) refuse_integers(arguments);
    if (is_layer_norm_) require_one_dtype(arguments);
  }

 private:
  void allow_any(Arguments, Device) const {}

  // The check that torch generates for a CUDA kernel: the outputs first, and no other keyword.
  void require_one_device(Arguments arguments, Device) const {
    std::optional<Device> common;
    for (bool outputs : {true, false}) {
      for (size_t i = 0; i < arguments.size(); i++) {
        const Argument& declared = schema_.arguments()[i];
        if (outputs ? !declared.is_out() : declared.kwarg_only()) continue;
        each_tensor(arguments[i], [&](const Tensor& tensor) {
          impl::check_and_update_common_device(common, tensor, wrapper_.c_str(),
                                               declared.name().c_str());
        });
      }
    }
  }

  // TensorIterator's rule, for arithmetic: a CPU tensor of no dimensions may be read.
  void allow_scalars_on_the_cpu(Arguments arguments, Device device) const {
    for (size_t i = 0; i < arguments.size(); i++) check_operand(arguments, i, device);
  }

  void check_operand(Arguments arguments, size_t i, Device device) const {
    const AliasInfo* alias = schema_.arguments()[i].alias_info();
    bool written = alias && alias->isWrite();
    each_tensor(arguments[i], [&](const Tensor& tensor) {
      if (tensor.is_cpu() && tensor.dim() == 0 && !written) return;
      TORCH_CHECK(tensor.device() == device,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  device, " and ", tensor.device(), "!");
    });
  }

  void allow_indices_on_the_cpu(Arguments arguments, Device device) const {
    Device indexed = arguments[0].toTensor().device();
    each_tensor(arguments[1], [&](const Tensor& index) {
      TORCH_CHECK(index.is_cpu() || index.device() == indexed,
                  "indices should be either on cpu or on the same device as the indexed tensor (",
                  indexed, ")");
    });
    if (arguments.size() < 3 || !arguments[2].isTensor()) return;
    if (arguments[2].toTensor().dim() == 0) return;  // a single value is moved
    check_operand(arguments, 0, device);
    check_operand(arguments, 2, device);
  }

  void require_storage_on_the_device(Arguments arguments, Device) const {
    if (arguments.size() < 2) return;
    const IValue& source = arguments[1];
    Device own = arguments[0].toTensor().device();
    Device other = source.isTensor() ? source.toTensor().device() : source.toStorage().device();
    TORCH_CHECK(own == other, "Attempted to set the storage of a tensor on device \"", own,
                "\" to a storage on different device \"", other,
                "\".  This is no longer allowed; the devices must match.");
  }

  void require_weight_on_the_device(Arguments arguments, Device device) const {
    auto type_of = [](const Tensor& tensor) {
      return str(tensor.is_cuda() ? "torch.cuda." : "torch.", tensor.scalar_type(), "Tensor");
    };
    const Tensor &input = arguments[0].toTensor(), &weight = arguments[1].toTensor();
    TORCH_CHECK(input.options().type_equal(weight.options()), "Input type (", type_of(input),
                ") and weight type (", type_of(weight), ") should be the same");
    require_one_device(arguments, device);
  }

  void refuse_integers(Arguments arguments) const {
    ScalarType type = arguments[0].toTensor().scalar_type();
    if (!isIntegralType(type, /*includeBool=*/true)) return;
    // Operands of two dtypes have another error, which the CPU's kernel gives too.
    if (arguments[1].toTensor().scalar_type() != type) return;
    TORCH_CHECK_NOT_IMPLEMENTED(false, '"', product_, "\" not implemented for '", type, "'");
  }

  // The CPU takes float32 weights for an input in half precision.
  void require_one_dtype(Arguments arguments) const {
    ScalarType type = arguments[0].toTensor().scalar_type();
    for (const IValue& value : arguments) {
      each_tensor(value, [&](const Tensor& tensor) {
        TORCH_CHECK(tensor.scalar_type() == type, "expected scalar type ", type, " but found ",
                    tensor.scalar_type());
      });
    }
  }

  const FunctionSchema& schema_;
  std::string wrapper_;
  void (Rules::*devices_)(Arguments, Device) const = &Rules::require_one_device;
  // The CUDA kernel's name, if this is a matrix product. cuBLAS has none for integers.
  std::string product_;
  bool is_layer_norm_ = false;
};

}  // namespace emulated
